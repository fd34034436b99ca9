/*
 * POST, through libcurl. The library is loaded only here: its many dependencies would slow every
 * command's start. One thread at a time.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/push.h"

struct push_request {
    struct buffer url;
    const char *content_type;
    bool gzip_encoded;
    struct buffer body;
};

struct push_response {
    long code;
    uint64_t retry_after; /* nanoseconds; 0 if not given */
    size_t size;
    char body[1024]; /* its start, and a zero after that */
};

struct push_curl;

/* Both are borrowed. Once `give_up` is not 0, a request ends when clock_now reaches it. */
int push_curl_create(const struct push_options *options, const _Atomic uint64_t *give_up,
                     struct push_curl **result, struct error *error);
void push_curl_destroy(struct push_curl *curl);

/* Fails if no response came. */
int push_curl_post(struct push_curl *curl, struct push_request *request,
                   struct push_response *response, struct error *error);
