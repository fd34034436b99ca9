/*
 * What the HTTP server and push share. Both are plain clients of the control socket. Calls block,
 * and any thread may make them. An error's text starts with a code, as the daemon's own do.
 */
#pragma once

#include <jansson.h>
#include <pthread.h>

#include "control/protocol.h"
#include "export/export.h"

/* Constant while either runs. */
struct service {
    const char *socket_path;
    const char *own_recording; /* the name of the daemon's own, whether or not it has one */
    const struct export_label *labels;
    size_t label_count;
    bool arguments;        /* as in export_options */
    struct budget *budget; /* of all exports together */
};

bool service_error_is(const struct error *error, const char *code);
/* "" if the member is not text. */
const char *service_text(const json_t *object, const char *member);

/* NULL on failure. The caller frees it, as it does the next one's result. */
json_t *service_status(const struct service *service, struct error *error);
/* A recording's status. Without a name: the daemon's own, or else the only one. */
int service_find_recording(const struct service *service, const char *name, json_t **result,
                           struct error *error);

/* A connection that carries traces. One thread opens, reads and closes it; another may cut it. */
struct service_line {
    pthread_mutex_t lock;
    int fd;
    bool cut;
};

#define SERVICE_LINE_INIT {.lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1}

/* Takes over the request. */
int service_line_open(struct service_line *line, const struct service *service, json_t *request,
                      struct error *error);
/* For good: reads come to an end, and so does the daemon's stream. */
void service_line_cut(struct service_line *line);
void service_line_close(struct service_line *line);

struct service_export {
    const char *format;
    enum measure measure;
    struct profile_filter filter;
    struct export_options options;

    /* The rest is filled in. */
    uint64_t total; /* of the measure */
    uint64_t samples;
    uint64_t entries; /* about how many distinct ones */
    uint64_t lost;
    uint64_t from; /* UTC, in nanoseconds */
    uint64_t until;
    uint64_t length; /* of the whole trace */
    bool has_waits;
};

/* A stream that replaces the contents of `out`, or NULL. */
FILE *service_open_buffer(struct buffer *out);
/*
 * Converts the one whole trace that `fd` gives, and replaces the contents of `out`. Returns -E2BIG
 * if that would take more than the budget.
 */
int service_export(const struct service *service, int fd, struct service_export *export,
                   struct buffer *out, struct error *error);

/* One line of text, padded with zeroes. */
struct service_secret {
    char text[8192];
};

/* Both trim the text, as text_trim does. No error quotes the text; `name` stands for it. */
int service_secret_set(struct service_secret *secret, const char *text, const char *name,
                       struct error *error);
int service_secret_load(struct service_secret *secret, const char *path, struct error *error);
