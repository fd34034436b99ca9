/* What a recording asks of the off-CPU source. No state. */
#pragma once

#include <stdbool.h>

struct offcpu_settings {
    bool enabled; /* the engine must have been made for waits */
};
