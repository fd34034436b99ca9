/* Listings of threads, which show where those that are not running have stopped. One at a time. */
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
 * The process's image, as in rs_stack_event, or 0 if it is gone. Any thread, even during a listing.
 * Needs `walks_runtimes`.
 */
uint64_t kernel_find_image(const struct kernel *kernel, pid_t pid);
