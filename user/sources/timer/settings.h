/* What a recording asks of the timer source. No state. */
#pragma once

#include "abi/capture.h"
#include "os/perf.h"

struct timer_settings {
    struct perf_sampling events[RS_EVENTS]; /* each with its rate filled in, and no two alike */
    unsigned event_count;
    /* -F and -c as they were given, for every event. If both are 0, each has its default rate. */
    uint64_t frequency;
    uint64_t period;
};

/* Returns -EINVAL unless a clock is among the events. `option` is the one that measures time. */
int timer_settings_need_clock(const struct timer_settings *timer, const char *option,
                              struct error *error);
