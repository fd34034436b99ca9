/* What a recording asks of the timer source. No state. */
#pragma once

#include "abi/capture.h"
#include "os/perf.h"

struct timer_settings {
    struct perf_sampling events[RS_EVENTS]; /* each with its rate filled in, and no two alike */
    unsigned event_count;
};
