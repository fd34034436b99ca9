/*
 * Says which thread each of a process's rings belongs to. A ring has its thread's id in the
 * process's own PID namespace. In a container a worker has to translate that, and the ring waits
 * unread meanwhile, for ASYNC_LOOKUP_GRACE_NS at most. Nothing here waits. One thread at a time.
 */
#pragma once

#include "async/lookup.h"

struct ring_owners {
    struct workers *workers; /* borrowed */
    struct namespaces namespaces;
    struct async_lookup *lookup; /* NULL unless a listing of the threads is under way */
    uint64_t begun;              /* how many listings have been asked for */
    uint64_t finished;           /* the number of the listing that `namespaces` has */
    bool is_overdue;
};

/* Zeroed for a ring that has just been found. */
struct ring_owner {
    uint32_t tid; /* 0 until it is known */
    uint64_t found_at;
    uint64_t listing; /* the number of the first listing that began after `found_at` */
};

void ring_owners_deinit(struct ring_owners *owners);

/* Takes in a listing that has been finished. Call it once a round. */
void ring_owners_collect(struct ring_owners *owners);

struct ring_claim {
    uint32_t own_tid;
    uint32_t stand_in; /* the id to use if the thread is not found */
    uint64_t now;
    bool trusts_listing; /* the listing in hand is too recent for an id to have been reused */
    bool cannot_wait;
};

/* Sets `owner->tid`, unless the ring has to wait for a listing. */
void ring_owners_find(const struct ring_owners *owners, struct ring_owner *owner,
                      const struct ring_claim *claim);
/* Asks for a listing, unless one is under way. Call it after a round in which a ring waits. */
void ring_owners_ask(struct ring_owners *owners);
