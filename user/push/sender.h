/*
 * Sends an item's profiles, a round of them at a time, and decides from the answers what is tried
 * again and when. A profile that fails goes behind all that have not, and only such profiles wait
 * out a growing pause. So one that a store never takes holds up no other. A request that gets no
 * answer takes a whole time-out, so that service's later profiles count as failed from the start,
 * and their requests give way to new profiles. One thread at a time.
 */
#pragma once

#include "push/parts.h"
#include "push/totals.h"

/* Times are as clock_now gives them. */
struct push_sender {
    uint64_t asked_end; /* nothing may be sent before this, even at exit */
    uint64_t pause_end; /* nothing is to be sent before this */
    uint64_t retry_at;  /* what has failed is to wait until this */
    unsigned failures;  /* rounds in a row which suggest that the store is down */
    struct push_parts parts;
    /* Any thread sets it when a trace comes. It is to be cleared whenever an item is taken. */
    atomic_bool has_news;

    /* The rest is private. */
    const struct push_options *options;
    struct push_totals *totals;
    struct push_curl *curl;
    size_t max_size; /* lowered when the store asks for less */
    size_t largest_taken;
    uint64_t backoff;
    uint64_t round_time; /* of the last round, with the pause after it */
    size_t most_parts;   /* that the item in `parts` has had */
    uint64_t next_failure_log;
    uint64_t next_size_log;
    bool is_working; /* as far as the log has said */
};

/* All that is given is borrowed. `give_up` is as for push_curl_create. */
int push_sender_init(struct push_sender *sender, const struct push_options *options,
                     struct push_totals *totals, const _Atomic uint64_t *give_up,
                     struct error *error);
void push_sender_deinit(struct push_sender *sender);

/*
 * Sends the item's first parts. Each of them is then counted, or is back in the item. Returns
 * whether the store took any.
 */
bool push_sender_send(struct push_sender *sender, struct push_item *item);
