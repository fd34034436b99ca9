/*
 * Where traces go: a descriptor, a folder of rotated files, or memory. One thread writes; any may
 * look at how that is going, or give it up. Zeroed, apart from its functions, is ready.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct storage {
    /* These go round once for each trace. All but `write` may be NULL. */
    int (*begin)(struct storage *self, const char **file_name);
    int (*write)(struct storage *self, const void *data, size_t size);
    int (*sync)(struct storage *self);
    /* The times are for a flight recorder, which drops traces by age. A save gives 0 for both. */
    int (*end)(struct storage *self, uint64_t first_time, uint64_t last_time);
    void (*destroy)(struct storage *self);
    void (*while_waiting)(struct storage *self); /* for room */

    bool waits_for_room;                /* a full disk is a stall, not a failure */
    atomic_int trouble;                 /* the error that is being waited out, or 0 */
    atomic_uint_fast64_t stalled_since; /* 0 unless a write is waiting */
    atomic_bool abandoned;              /* every wait ends, with -ECANCELED */
};

/* A trace_output, whose context is a storage. */
int storage_write(void *storage, const void *data, size_t size);
void storage_destroy(struct storage *storage);

/* Gives it up if it has taken nothing for `patience`, counted from `since` at the earliest. */
void storage_abandon_if_stalled(struct storage *storage, uint64_t since, uint64_t patience);

/* Takes over the descriptor. Only one that does not block can be given up. NULL without memory. */
struct storage *storage_for_fd(int fd, bool waits_for_room);

/* For the kinds of storage. */
int storage_write_to(struct storage *storage, int fd, const void *data, size_t size);
/* Returns 0 after a pause if the error is to be waited out, and else the error. */
int storage_wait_out(struct storage *storage, int code);
