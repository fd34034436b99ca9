/* What a recording asks of the source of async tasks. No state. */
#pragma once

#include "abi/async.h"

struct tasks_settings {
    bool enabled;
    unsigned groups; /* enum rs_async_control; 0 for all */
};

static inline unsigned tasks_settings_groups(const struct tasks_settings *settings)
{
    return settings->groups ? settings->groups : RS_ASYNC_ALL;
}
