/* What each URL answers. Apart from the question, it knows nothing of connections. No state. */
#pragma once

#include <event2/keyvalq_struct.h>

#include "push/push.h"

enum http_kind {
    HTTP_KIND_PAGE,   /* answered at once */
    HTTP_KIND_STATUS, /* the same, from the daemon's status; needs no token */
    HTTP_KIND_WORK,   /* blocks, so it takes a slot and a thread */
};

struct http_question {
    const struct service *service;
    struct evkeyvalq query;
    struct service_line *line; /* for work, as is `is_from_alloy` */
    bool is_from_alloy;   /* which hands a profile to Pyroscope as it is, so it has to fit there */
    const json_t *status; /* for status routes, as is `push` */
    struct push *push;    /* may be NULL */
};

struct http_answer {
    int code;
    const char *type;
    const char *file_name; /* for a download, or NULL */
    struct buffer body;
    bool from_line; /* the body is the trace that the question's line is about to carry */
};

struct http_route {
    const char *path;
    enum http_kind kind;
    void (*answer)(struct http_question *question, struct http_answer *answer);
    const char *const *parameters; /* up to a NULL; or NULL for none */
};

/* NULL if there is none. */
const struct http_route *http_find_route(const char *path);
/* Refuses a parameter that the route does not take, and one that is given two values. */
int http_check_parameters(const struct http_route *route, const struct evkeyvalq *query,
                          struct error *error);

/* Makes the answer one line of text. */
void http_say(struct http_answer *answer, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
