/*
 * The HTTP server of docs/http.md. It runs on threads of its own, and reaches the daemon only
 * through the control socket, so no client can hold up a recording. One thread creates and
 * destroys.
 */
#pragma once

#include "http/address.h"
#include "http/token.h"
#include "push/push.h"

/* What it points to is borrowed. */
struct http_options {
    const struct service *service;
    struct http_address address;
    bool no_auth;           /* only if there is no token */
    const char *token_path; /* may be NULL */
    const char *token;      /* may be NULL; token_path wins over it */
    struct push *push;      /* may be NULL */
};

struct http;

int http_create(const struct http_options *options, struct http **result, struct error *error);
/* Gives the answers that are under way two seconds to finish. */
void http_destroy(struct http *http);
