/* Shares a memory budget out among the kernel's rings and maps, for any number of CPUs. No state.
 */
#pragma once

#include "kernel/kernel.h"
#include "record/engine.h"

struct sizing {
    struct kernel_options kernel;
    size_t sideband_size; /* for each CPU */
    size_t bytes;         /* of all that; the rest of the budget goes to queues and caches */
};

/* `online` is borrowed. Returns -EINVAL if the budget is too small. */
int sizing_choose(struct sizing *sizing, const struct engine_options *options,
                  const struct cpus *online, struct error *error);
