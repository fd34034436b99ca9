/*
 * Threads that are not running: listings of them, and the recording of their waits.
 * The control thread's.
 *
 * A slot's waits go: prepare; any number of windows, each begin (once the gate is open), end
 * (before it closes) and close; release.
 */
#pragma once

#include "abi/threads.h"
#include "base/buffer.h"
#include "base/cursor.h"
#include "kernel/kernel.h"
#include "os/pid_list.h"

/* Replaces the contents of `out`. With a `pid` of 0, lists every process's threads. */
int kernel_list_threads(struct kernel *kernel, pid_t pid, struct rs_listing what,
                        struct buffer *out);
/* A listing of only these threads of the process, or those of them that still exist. */
int kernel_list_chosen_threads(struct kernel *kernel, pid_t pid, const struct pid_list *threads,
                               bool with_frames, struct buffer *out);
/* The next thread of a listing, or NULL. */
const struct rs_thread *kernel_next_thread(struct cursor *listing);

#define for_each_listed(thread, listing)                                    \
    for (struct cursor in_ = cursor_over((listing)->data, (listing)->size); \
         ((thread) = kernel_next_thread(&in_));)

/*
 * Fills `out` with a struct rs_jvm_thread for each of HotSpot's own threads, perhaps of other
 * processes too. Any thread, one at a time.
 */
int kernel_list_jvm_threads(struct kernel *kernel, pid_t pid, struct buffer *out);

struct wait_losses {
    uint64_t dropped;     /* records that found a ring full */
    uint64_t unaccounted; /* events of threads for which there was no room */
};

/* Returns -EBUSY if this kernel allows only one slot to have them, and another has. */
int kernel_prepare_waits(struct kernel *kernel, unsigned slot);
void kernel_begin_waits(struct kernel *kernel, unsigned slot, uint64_t time);
/* Fills `out` with an RS_RECORD_WAIT for each thread's time so far. */
int kernel_list_waits(struct kernel *kernel, unsigned slot, struct buffer *out);
/* The same with the last of each thread that does not send its own. */
int kernel_end_waits(struct kernel *kernel, unsigned slot, uint64_t time, struct buffer *out);
/* Those since the last call. */
struct wait_losses kernel_take_wait_losses(struct kernel *kernel, unsigned slot);
void kernel_close_waits(struct kernel *kernel, unsigned slot);
void kernel_release_waits(struct kernel *kernel, unsigned slot);
