/*
 * The process's shared memory (abi/async.h), and each thread's place in it. The first hook makes
 * it, and a forked child makes its own. Any thread; nothing here takes a lock.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "abi/async.h"

struct site {
    const char *function;
    const char *file;
    uint32_t line;
    uint32_t id; /* in the table of sites: 0 if the entry is free */
};

/* A thread's own. */
struct writer {
    struct rs_async_slot *slot;
    uint8_t *ring;
    uint32_t control;  /* as of the last reset; 0 while events are being lost */
    uint32_t position; /* these two are the slot's `written` */
    uint32_t events;
    uint32_t limit; /* a hook may start before this position without looking at the reader's */
    uint64_t next_id;
    uint64_t run;           /* of the task that was resumed last, unless it has stopped */
    uint64_t overflowed_at; /* 0 unless events are being lost */
    bool cycles;

    /* What deltas refer to. */
    uint64_t time;
    uint64_t task;
    uint64_t dispatch;
    uint32_t depth;
    uint32_t trusted; /* how many of `levels` are known to be the running task's */
    struct site levels[RS_ASYNC_MAX_DEPTH];
};

#define SDK_SITE_BITS 15
#define SDK_SITE_BUSY UINT32_MAX

/* All that is not shared. */
struct sdk_private {
    struct site sites[1 << SDK_SITE_BITS];
    uint32_t names_used;
};

#define SDK_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/* The prefix keeps these apart from a program's own names when it links statically. */
extern SDK_THREAD_LOCAL struct writer *ringside_writer_;
extern struct sdk_private *ringside_private_;

/* Gives this thread a writer, if there is a recorder and a free slot. */
struct writer *ringside_claim_(void);
/* Puts a site into the names, and into this entry of the table if it is still free. */
uint32_t ringside_define_(struct site *entry, const char *function, const char *file,
                          uint32_t line);
/* Turns the groups off, for want of a reader, unless a recorder has changed them meanwhile. */
void ringside_give_up_(uint32_t control);

static inline uint32_t site_id(const char *function, const char *file, uint32_t line)
{
    uint64_t hash = ((uintptr_t)function + ((uintptr_t)file << 7) + line) * 0x9e3779b97f4a7c15ull;
    size_t index = hash >> (64 - SDK_SITE_BITS);
    for (size_t probe = 0; probe < 64; probe++) {
        struct site *entry = &ringside_private_->sites[(index + probe) % (1 << SDK_SITE_BITS)];
        uint32_t id = __atomic_load_n(&entry->id, __ATOMIC_ACQUIRE);
        if (id == 0)
            return ringside_define_(entry, function, file, line);
        if (id != SDK_SITE_BUSY && entry->function == function && entry->file == file &&
            entry->line == line)
            return id;
    }
    return 0;
}
