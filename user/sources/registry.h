/* Every event source. Each has a folder of its name here. No state. */
#pragma once

#include "sources/offcpu/settings.h"
#include "sources/tasks/settings.h"
#include "sources/timer/settings.h"

/* In the order in which they are enabled. */
#define EACH_SOURCE(X) X(tasks) X(timer) X(offcpu)

#define SOURCE_SETTINGS_MEMBER(name) struct name##_settings name;

/* What a recording asks of each source. */
struct source_settings {
    EACH_SOURCE(SOURCE_SETTINGS_MEMBER)
};
