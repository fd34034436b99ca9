/*
 * Gives the memory of one process's rings back. That takes a lock of the file, which the process
 * can hold for as long as it likes, so it is done by a thread that lives while there is such work.
 * One thread at a time may call these.
 */
#pragma once

#include <stdbool.h>

#include "abi/async.h"

/* An idle ring keeps this much ahead of its writer, which may wake while the rest is given back. */
#define RECLAIM_KEPT_SIZE (64u << 10)

enum reclaim_state {
    RECLAIM_NONE,
    RECLAIM_TRIMMING,
    RECLAIM_FREEING,
    RECLAIM_SPOILED, /* the writer may have come into the part that was being zeroed */
};

struct reclaimer;

/* On success it takes over both, which stay valid until it is destroyed. NULL without memory. */
struct reclaimer *reclaimer_create(int fd, struct rs_async_header *header);
/* Waits briefly for the work in hand, drops the rest, and unlocks the file. */
void reclaimer_destroy(struct reclaimer *reclaimer);

/* Zeroes the ring but for what is kept from `position` on. */
void reclaimer_trim(struct reclaimer *reclaimer, unsigned slot, uint32_t position);
/* Zeroes the ring, and then frees its slot. */
void reclaimer_free(struct reclaimer *reclaimer, unsigned slot);
/* It gives RECLAIM_SPOILED once. */
enum reclaim_state reclaimer_state(struct reclaimer *reclaimer, unsigned slot);
/* Whether a writer that has come to `end` is clear of a trim from `position`. */
bool reclaimer_spares(uint32_t position, uint32_t end);
