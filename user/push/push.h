/*
 * Sends a recording's profiles to a store, as docs/pushing.md describes. One thread reads whole
 * traces from the control socket into a bounded queue, and never waits for the other, which
 * converts and sends them. One thread creates, stops and destroys; any may count.
 */
#pragma once

#include "daemon/service.h"

enum push_format {
    PUSH_PYROSCOPE,
    PUSH_OTLP,
};

/* What it points to is borrowed. */
struct push_options {
    const struct service *service;
    const char *url;
    enum push_format format;
    const char *credentials_path; /* may be NULL, as may `tenant` and `ca_path` */
    const char *tenant;
    const char *ca_path;
    uint64_t every; /* nanoseconds */
    uint64_t timeout;
    uint64_t queue_size; /* bytes */
    uint64_t max_size;   /* of a profile, uncompressed */
};

enum push_drop {
    PUSH_DROP_QUEUE_FULL,
    PUSH_DROP_REFUSED,
    PUSH_DROP_TOO_LARGE,
    PUSH_DROP_TOO_OLD,
    PUSH_DROP_RATE_LIMITED,
    PUSH_DROP_FAILED, /* to be read or converted */
    PUSH_DROP_EXITING,
    PUSH_DROP_COUNT,
};

struct push_counts {
    uint64_t sent;
    uint64_t retried;
    uint64_t dropped[PUSH_DROP_COUNT];
    uint64_t sent_samples;
    uint64_t lost_samples;
    uint64_t queued;
    uint64_t queued_bytes;
    uint64_t last_success; /* UTC, in nanoseconds */
};

struct push;

int push_create(const struct push_options *options, struct push **result, struct error *error);
/* Call once the daemon has closed its streams. What is left then has a few seconds. */
void push_stop(struct push *push);
/* Stops it if need be, waits for that, and logs the counts. */
void push_destroy(struct push *push);

struct push_counts push_count(struct push *push);
const char *push_drop_name(enum push_drop reason);
