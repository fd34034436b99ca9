/*
 * Where traces go: a descriptor, a folder of rotated files, or memory. One thread writes; any may
 * look at how that is going, or give it up. Zeroed, apart from its functions, is ready.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct destination {
    /* These go round once for each trace. All but `write` may be NULL. */
    int (*begin)(struct destination *self, const char **file_name);
    int (*write)(struct destination *self, const void *data, size_t size);
    int (*sync)(struct destination *self);
    /* The times are for a flight recorder, which drops traces by age. A save gives 0 for both. */
    int (*end)(struct destination *self, uint64_t first_time, uint64_t last_time);
    void (*destroy)(struct destination *self);
    void (*while_waiting)(struct destination *self); /* for room */

    bool waits_for_room;                /* a full disk is a stall, not a failure */
    atomic_int trouble;                 /* the error that is being waited out, or 0 */
    atomic_uint_fast64_t stalled_since; /* 0 unless a write is waiting */
    atomic_bool abandoned;              /* every wait ends, with -ECANCELED */
};

/* A trace_output, whose context is a destination. */
int destination_write(void *destination, const void *data, size_t size);
void destination_destroy(struct destination *destination);

/* Gives it up if it has taken nothing for `patience`, counted from `since` at the earliest. */
void destination_abandon_if_stalled(struct destination *destination, uint64_t since,
                                    uint64_t patience);

/* Takes over the descriptor. Only one that does not block can be given up. NULL without memory. */
struct destination *destination_for_fd(int fd, bool waits_for_room);

/* For the kinds of destination. */
int destination_write_to(struct destination *destination, int fd, const void *data, size_t size);
/* Returns 0 after a pause if the error is to be waited out, and else the error. */
int destination_wait_out(struct destination *destination, int code);
