/*
 * Follows a suspended coroutine through all that it awaits. It reads on the caller's thread, and
 * belongs where waiting is allowed. No state.
 */
#pragma once

#include "runtimes/python/objects.h"

enum python_progress {
    PYTHON_NOT_STARTED,
    PYTHON_SUSPENDED,
    PYTHON_RUNNING,
    PYTHON_FINISHED,
    PYTHON_CHANGING, /* one coroutine of the chain went on while the others were read */
};

#define PYTHON_MAX_AWAITS 4096

struct python_awaits {
    enum python_progress progress;
    bool is_cut; /* it has more frames than these */
    size_t count;
    /* Outermost first. An awaitable of compiled code has 0, and is the last. */
    uint64_t frames[PYTHON_MAX_AWAITS];
};

void python_follow_awaits(struct python_memory *memory, const struct rs_python *python,
                          uint64_t coroutine, struct python_awaits *awaits);
