/*
 * The HTTP server's connections, from accept to close, in bounded number and memory. Each carries
 * one request. While all are in use, new clients wait in the kernel's backlog, and one that has had
 * its chance to speak or to listen makes room. Only on libevent's thread.
 */
#pragma once

#include <event2/http.h>
#include <stdbool.h>

#include "base/error.h"

#define HTTP_MAX_CONNECTIONS 128

struct http_route;
struct worker_slot;

struct http_connection {
    struct http_connections *all; /* NULL if the slot is free */
    struct bufferevent *socket;
    struct evhttp_connection *handle;
    struct event *deadline;
    uint64_t since; /* of the accept, and then of the request or its answer */
    size_t bytes_received;
    size_t lines_received;
    bool has_asked;

    /* The server's. A connection that has a request or a slot is never displaced. */
    struct evhttp_request *request;   /* until its answer is handed over */
    const struct http_route *waiting; /* for the status, or for a slot */
    struct worker_slot *slot;
};

struct http_handlers {
    void *context;
    void (*on_request)(void *context, struct http_connection *connection);
    void (*on_closing)(void *context, struct http_connection *connection);
};

/* Zeroed is safe to deinit. It must not move. */
struct http_connections {
    struct http_handlers handlers;
    struct event_base *base;
    struct evhttp *server;
    struct evhttp_bound_socket *listener;
    struct event *doorman;          /* adopts the newest, and finds room for the next */
    struct http_connection *newest; /* whose handle is not known yet */
    struct http_connection slots[HTTP_MAX_CONNECTIONS];
};

#define http_for_each_connection(at, all)                                                          \
    for (struct http_connection * (at) = (all)->slots; (at) < (all)->slots + HTTP_MAX_CONNECTIONS; \
         (at)++)

/* Takes over the listening socket. */
int http_connections_init(struct http_connections *all, struct event_base *base, int listening,
                          struct http_handlers handlers);
/* Accepts no more, and breaks the loop once every request has had its answer. */
void http_connections_stop(struct http_connections *all);
/* Call after the loop has ended. It closes those that are left. */
void http_connections_deinit(struct http_connections *all);
