/* Shares a memory budget out among the kernel's rings and maps, for any number of CPUs. No state.
 */
#pragma once

#include "kernel/kernel.h"
#include "record/engine.h"

struct sizing {
    struct kernel_options kernel;
    size_t sideband_size; /* for each CPU */
    size_t bytes_a_cpu;   /* its ring and its side band */
    size_t bytes;         /* of all that; the rest of the budget goes to queues and caches */
};

/* Whether the kernel may have this much of a budget. */
bool sizing_fits(size_t bytes, size_t memory);

/*
 * `online` is borrowed; CPUs numbered below `possible` may join them later. Returns -EINVAL if the
 * budget is too small.
 */
int sizing_choose(struct sizing *sizing, const struct engine_options *options,
                  const struct cpus *online, unsigned possible, struct error *error);
