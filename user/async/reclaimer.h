/*
 * Gives the memory of one process's rings back. That takes a lock of the file, which the process
 * can hold for as long as it likes, so a worker does it, under the process's key. Nothing here
 * waits. One thread at a time may call these.
 */
#pragma once

#include <stdbool.h>

#include "abi/async.h"
#include "os/workers.h"

/* An idle ring keeps this much ahead of its writer, which may wake while the rest is given back. */
#define RECLAIM_KEPT_SIZE (64u << 10)

enum reclaim_state {
    RECLAIM_NONE,
    RECLAIM_TRIMMING,
    RECLAIM_FREEING,
    RECLAIM_SPOILED, /* the writer may have come into the part that was being zeroed */
};

struct reclaimer;

/* On success it takes over `fd` and `header`. It borrows the workers. NULL without memory. */
struct reclaimer *reclaimer_create(struct workers *workers, pid_t pid, int fd,
                                   struct rs_async_header *header);
/*
 * The file is unlocked and closed once the work in hand is done, which is before any later job of
 * the process's key runs. So no punch can reach a ring that has a new reader.
 */
void reclaimer_destroy(struct reclaimer *reclaimer);

/* Zeroes the ring but for what is kept from `position` on. */
void reclaimer_trim(struct reclaimer *reclaimer, unsigned slot, uint32_t position);
/* Returns true if the trim had not begun, and now never will. */
bool reclaimer_call_off(struct reclaimer *reclaimer, unsigned slot);
/* Zeroes the ring, and then frees its slot. */
void reclaimer_free(struct reclaimer *reclaimer, unsigned slot);
/* It gives RECLAIM_SPOILED once. */
enum reclaim_state reclaimer_state(struct reclaimer *reclaimer, unsigned slot);
/* Whether a writer that has come to `end` is clear of a trim from `position`. */
bool reclaimer_spares(uint32_t position, uint32_t end);
