/* The parts that follow an rs_sample. No state. */
#pragma once

#include <stdint.h>

#include "abi/capture.h"

static inline const uint64_t *sample_kernel_frames(const struct rs_sample *sample)
{
    return (const uint64_t *)(sample + 1);
}

static inline const uint64_t *sample_user_frames(const struct rs_sample *sample)
{
    return sample_kernel_frames(sample) + sample->kernel_frames;
}

/* The rs_copy or the rs_wait, if it has one. */
static inline const void *sample_after_frames(const struct rs_sample *sample)
{
    return sample_user_frames(sample) + sample->user_frames;
}
