/*
 * What all recordings share: the BPF programs, the merge, and two threads.
 *
 *     rings, side band -> drain thread -> merge -> dispatch thread -> each recording's sink
 *     rundown, start, stop -> control thread -^
 *
 * The drain thread only copies records and opens new files. The dispatch thread keeps the processes
 * and finishes stacks. The control thread is whichever one calls the functions here and in
 * recording.h, one at a time. Every recording must be destroyed before its engine.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

#define ENGINE_DEFAULT_MEMORY ((size_t)256 << 20)

struct engine_options {
    size_t memory;    /* the whole budget */
    size_t ring_size; /* for each CPU; 0 to choose it from the budget */
    bool many_copies; /* stacks will be copied, not walked, so the rings should be larger */
    bool waits;       /* a recording may ask for them */
};

struct engine;

/* Returns -EINVAL if the sizes cannot work. */
int engine_create(const struct engine_options *options, struct engine **result,
                  struct error *error);
void engine_destroy(struct engine *engine);
