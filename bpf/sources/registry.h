/*
 * The programs of every event source. The recorder loads only those of the sources that it needs.
 */
#pragma once

#include "sources/offcpu/interrupts.h"
#include "sources/offcpu/listings.h"
#include "sources/offcpu/switch.h"
#include "sources/timer/follow.h"
#include "sources/timer/sample.h"

static __always_inline bool sources_allow_listing(struct task_struct *task)
{
    return !shared.listing.first_waits_only || is_in_first_wait(task);
}
