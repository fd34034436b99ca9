/* What each kind of store is sent, and what its responses mean. No state. */
#pragma once

#include "daemon/push_curl.h"
#include "daemon/push_queue.h"

/* Pyroscope's default limits. */
#define PUSH_MAX_SAMPLES 16000
#define PUSH_MAX_DEPTH 1000

/* Zeroed is empty. */
struct push_profile {
    struct push_request request;
    struct service_export export;
    size_t size;   /* uncompressed */
    bool empty;    /* so not worth sending */
    bool has_next; /* the trace has waits, which are sent apart */
};

enum push_verdict {
    PUSH_TAKEN,
    PUSH_TRY_LATER,
    PUSH_TRY_SMALLER,
    PUSH_REFUSED,
};

/* Fails unless it is an http or https URL with no password in it. */
int push_check_url(const char *url, struct error *error);

/*
 * Merges the lightest stacks until it has at most `max_size` bytes. -EFBIG if that cannot be done.
 */
int push_profile_make(struct push_profile *profile, const struct push_options *options,
                      const struct push_item *item, size_t max_size, struct error *error);
void push_profile_deinit(struct push_profile *profile);

/* `why` is filled in unless the profile was taken. */
enum push_verdict push_judge(enum push_format format, const struct push_response *response,
                             struct error *why);
