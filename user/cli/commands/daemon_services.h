/* The daemon's HTTP server and push: their options, start and stop. One thread. */
#pragma once

#include <argp.h>

#include "daemon/daemon.h"
#include "http/http.h"

#define DAEMON_MAX_LABELS 16

/* Zeroed, then parsed. It must not move afterwards. */
struct daemon_services {
    struct service service;
    struct export_label labels[DAEMON_MAX_LABELS];
    struct budget exports;
    bool listens;
    char *token; /* from the environment; may be NULL */
    struct http_options http_options;
    struct push_options push_options;
    struct http *http;
    struct push *push;
};

/* A child parser. Its input is a `struct daemon_services *`. */
extern const struct argp daemon_services_parser;

/* Call after parsing. Adds the token's variable, and exits if the options contradict it. */
void daemon_services_complete(struct daemon_services *services);
/* Starts those that were asked for. Call after daemon_create, with its options. */
int daemon_services_start(struct daemon_services *services, const struct daemon_options *daemon,
                          struct error *error);
/* Call once the daemon has closed its streams and its socket. It takes at most a few seconds. */
void daemon_services_stop(struct daemon_services *services);
