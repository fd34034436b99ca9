/* Every event source. Each has a folder of its name here. No state. */
#pragma once

#include "sources/offcpu/settings.h"
#include "sources/tasks/settings.h"
#include "sources/timer/settings.h"

/*
 * Sources are enabled from the last to the first and disabled from the first to the last, so that
 * the others cover every sample of the timer. The first measure of the first is a trace's default.
 */
#define EACH_SOURCE(X) X(timer) X(offcpu) X(tasks)

#define SOURCE_SETTINGS_MEMBER(name) struct name##_settings name;

/* What a recording asks of each source. */
struct source_settings {
    EACH_SOURCE(SOURCE_SETTINGS_MEMBER)
};
