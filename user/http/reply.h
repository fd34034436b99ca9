/* Answers, put on the wire. Only on libevent's thread. */
#pragma once

#include <event2/http.h>

#include "http/routes.h"
#include "trace/codec.h"

/* Hands the request back to libevent, and frees the answer's body. */
void http_reply_send(struct evhttp_request *request, struct http_answer *answer);
/* For a client with no whole request, to which libevent cannot reply. `status` is "408 ...". */
void http_reply_unasked(int socket, const char *status, const char *reason);

/* A trace on its way from the daemon to a client. Zeroed is idle. */
struct http_relay {
    struct evhttp_request **request;
    struct event *readable;
    uint8_t tail[sizeof(TRACE_TRAILER_MAGIC) - 1];
};

/*
 * Sends what `fd`, which is borrowed, gives. At the trace's end it hands the request back and
 * clears `*request`. If the trace is cut short it frees the connection.
 */
int http_relay_start(struct http_relay *relay, struct evhttp_request **request,
                     const struct http_answer *answer, int fd);
/* Call as soon as the connection closes. */
void http_relay_deinit(struct http_relay *relay);
