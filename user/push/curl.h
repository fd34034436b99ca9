/*
 * POST, through libcurl. The library is loaded only here: its many dependencies would slow every
 * command's start. One thread at a time.
 */
#pragma once

#include <stdatomic.h>

#include "base/text.h"
#include "push/push.h"

#define PUSH_MAX_AT_ONCE 32
/* A store that works has answered by then. */
#define PUSH_PATIENCE (2 * NS_PER_SECOND)

/* The caller zeroes it, and then sets the first four members. */
struct push_exchange {
    struct buffer url;
    const char *content_type;
    bool gzip_encoded;
    struct buffer body;

    long code;            /* 0 if no answer came, and `fault` says why */
    uint64_t retry_after; /* nanoseconds; 0 if not given */
    struct buffer answer; /* its start */
    struct error fault;
};

void push_exchange_deinit(struct push_exchange *exchange);

struct push_curl;

/* Both are borrowed. Once `give_up` is not 0, a request ends when clock_now reaches it. */
int push_curl_create(const struct push_options *options, const _Atomic uint64_t *give_up,
                     struct push_curl **result, struct error *error);
void push_curl_destroy(struct push_curl *curl);

/*
 * Makes up to PUSH_MAX_AT_ONCE requests side by side, and waits for them all. After PUSH_PATIENCE,
 * it gives up as soon as `yield` is set, unless that is NULL.
 */
void push_curl_post(struct push_curl *curl, struct push_exchange *exchanges, size_t count,
                    const atomic_bool *yield);
