#include "suspend/haste.h"

#include <sched.h>

void haste_begin(struct haste *haste, pid_t holder)
{
    /* The lowest, so that a target's own real-time threads still come first. */
    const struct sched_param lowest = {.sched_priority = 1};
    int policy = sched_getscheduler(0);
    bool is_ordinary = policy == SCHED_OTHER || policy == SCHED_BATCH || policy == SCHED_IDLE;
    if (!is_ordinary || sched_setscheduler(0, SCHED_FIFO, &lowest))
        return;
    *haste = (struct haste){true, policy};
    if (holder)
        sched_setscheduler(holder, SCHED_FIFO, &lowest);
}

void haste_end(struct haste *haste)
{
    if (haste->is_on)
        sched_setscheduler(0, haste->policy, &(struct sched_param){0});
    haste->is_on = false;
}
