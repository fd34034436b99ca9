/* Which of a stack's frames are shown. No state. */
#pragma once

#include <string.h>

#include "trace/records.h"

enum frames_shown {
    FRAMES_ALL,
    FRAMES_USER,
    FRAMES_RUNTIME, /* those of interpreters and JITs; a stack that has none stays whole */
    FRAMES_COUNT,
};

#define FRAMES_CHOICES "all, user or runtime"

static inline const char *frames_name(enum frames_shown frames)
{
    return frames == FRAMES_USER ? "user" : frames == FRAMES_RUNTIME ? "runtime" : "all";
}

/* FRAMES_COUNT if there is no such choice. */
static inline enum frames_shown frames_by_name(const char *name)
{
    enum frames_shown frames = 0;
    while (frames < FRAMES_COUNT && strcmp(name, frames_name(frames)) != 0)
        frames++;
    return frames;
}

static inline bool frames_is_runtime(enum trace_frame_kind kind)
{
    return kind == TRACE_FRAME_JIT || kind == TRACE_FRAME_INTERPRETED;
}

/* Whether a frame stays, in a stack that is cut down. The mark of missing callers always does. */
static inline bool frames_keep(enum frames_shown frames, enum trace_frame_kind kind)
{
    if (kind == TRACE_FRAME_KERNEL)
        return frames == FRAMES_ALL;
    return kind != TRACE_FRAME_NATIVE || frames != FRAMES_RUNTIME;
}
