/*
 * A cache of things that can be read again, within a limit of bytes. Parts form trees: each is
 * found by a key under its parent, and keeps that parent in the cache. When a part is added, the
 * least recently used that nobody holds are dropped until it fits.
 *
 * Any thread. The lock is held only for bookkeeping, never while a part is destroyed.
 */
#pragma once

#include <pthread.h>

#include "base/map.h"
#include "base/shares.h"

/* The first member of whatever is cached. Its maker sets `bytes` and `destroy`, and zeroes the
 * rest. */
struct part {
    size_t bytes;
    void (*destroy)(struct part *part);
    /* Private. */
    struct part *parent; /* NULL for a root, and for a part that can no longer be found */
    uint64_t key;
    struct map children;
    size_t holders; /* its children count too */
    struct part *older;
    struct part *newer;
};

struct parts {
    pthread_mutex_t lock;
    struct budget *budget; /* NULL once it is closed */
    size_t limit;
    enum share user; /* it keeps to this user's allowance too */
    size_t bytes;
    size_t dropped;   /* bytes, since parts_take_dropped */
    struct part idle; /* the head of a ring of the parts that nobody holds */
};

void parts_init(struct parts *parts, struct budget *budget, size_t limit, enum share user);
/* Gives all back to the budget, which it never touches again. From now on nothing idle is kept. */
void parts_close(struct parts *parts);
/* Every root must have been emptied, and every part released. */
void parts_deinit(struct parts *parts);

/* A root is its owner's, and is never dropped. */
#define PART_ROOT ((struct part){.holders = 1})

/* Returns it held, or NULL. The caller holds `parent`. */
struct part *parts_find(struct parts *parts, struct part *parent, uint64_t key);
/*
 * Takes over `part`. Returns it held; or, if the key has a part already, that one. The caller holds
 * `parent`.
 */
struct part *parts_add(struct parts *parts, struct part *parent, uint64_t key, struct part *part);
/* Accepts NULL. */
void parts_release(struct parts *parts, struct part *part);
/* For one more holder of a part that is held. */
void parts_hold(struct parts *parts, struct part *part);
/* Makes a held part, and all below it, impossible to find. Each goes with its last holder. */
void parts_forget(struct parts *parts, struct part *part);

/* Makes room for, and counts, memory that a loader needs for a while. */
void parts_reserve(struct parts *parts, size_t bytes);
void parts_unreserve(struct parts *parts, size_t bytes);
/* Sets the limit, and drops what is over it. */
void parts_set_limit(struct parts *parts, size_t limit);
/* Whether this many bytes have been dropped since it last returned true. */
bool parts_take_dropped(struct parts *parts, size_t bytes);
