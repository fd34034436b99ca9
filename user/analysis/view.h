/*
 * A finished profile, narrowed or reshaped for some of a report's tables. It has entries, wake-ups
 * and kinds of task of its own, and borrows the rest from the profile that it was made of. Errors
 * are -ENOMEM. Zeroed is safe to deinit. One thread at a time.
 */
#pragma once

#include "analysis/profile.h"

struct view {
    struct profile profile; /* for reading only */
    bool owns_nodes;
};

int view_init(struct view *view, const struct profile *profile);
void view_deinit(struct view *view);

/* These leave the measure's total as it is, so that shares stay those of the whole. */
/* Keeps the stacks that have a function whose flag is set. */
int view_keep_stacks_with(struct view *view, const bool *by_function);
/* Keeps only the frames of runtimes, and the stacks that have any. Wake-ups and tasks go. */
int view_keep_runtime_frames(struct view *view);
/* Keeps only the time of waits. */
void view_keep_waits(struct view *view);
/* Ends the stack of each wait at its last frame in user space. Not after view_keep_runtime_frames.
 */
int view_charge_waits(struct view *view);

/* Keeps the entries of the threads whose flag is `wanted`. Their sum becomes the total. */
void view_keep_threads(struct view *view, const bool *by_thread, bool wanted);

/* The sum of the entries. */
uint64_t view_value(const struct view *view);
