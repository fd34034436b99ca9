/*
 * What Ringside uses where the kernel has it, and can do without. Each is probed for,
 * since distributions port features back. RINGSIDE_WITHOUT, a list of their names, forces some off.
 * No state.
 */
#pragma once

#include <stdbool.h>

enum kernel_feature {
    KERNEL_LOOP,
    KERNEL_PROCESS_ITERATOR,
    KERNEL_RING_BATCH,
    KERNEL_MMAP_TRACEPOINT,
    KERNEL_FEATURE_COUNT,
};

struct kernel_feature_text {
    const char *name;
    const char *purpose;
    const char *fallback; /* what is done without it, and at what price */
};

const struct kernel_feature_text *kernel_describe_feature(enum kernel_feature feature);
/* For a caller that then simply tries it, which is quicker than a probe. */
bool kernel_feature_is_allowed(enum kernel_feature feature);
/* Whether it is allowed and there. This needs privileges. */
bool kernel_has_feature(enum kernel_feature feature);
