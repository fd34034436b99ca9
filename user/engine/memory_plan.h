/*
 * Shares a memory budget out among the kernel's rings and maps, for any number of CPUs. No state.
 */
#pragma once

#include "engine/engine.h"
#include "kernel/kernel.h"

struct memory_plan {
    struct kernel_options kernel;
    size_t sideband_size; /* for each CPU */
    size_t bytes_a_cpu;   /* its ring and its side band */
    size_t bytes;         /* of all that; the rest of the budget goes to queues and caches */
};

/* Whether the kernel may have this much of a budget. */
bool memory_plan_fits(size_t bytes, size_t memory);

/*
 * `online` is borrowed; CPUs numbered below `possible` may join them later. Returns -EINVAL if the
 * budget is too small.
 */
int memory_plan_choose(struct memory_plan *memory_plan, const struct engine_options *options,
                       const struct cpus *online, unsigned possible, struct error *error);
