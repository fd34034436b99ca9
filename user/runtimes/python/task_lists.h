/*
 * Finds asyncio's tasks where asyncio.all_tasks() does, in every interpreter of a process. It reads
 * on the caller's thread, and belongs where waiting is allowed. No state.
 */
#pragma once

#include "runtimes/parked.h"
#include "runtimes/python/objects.h"
#include "runtimes/python/python.h"

struct python_tasks {
    struct python_objects objects; /* some may be finished, or freed and something else by now */
    uint64_t coroutine_offset;     /* in an _asyncio.Task, if the module says; else 0 */
};

/*
 * `runtime` is the address of _PyRuntime. If tasks may be missing, `failures` grows or `list` is
 * cut.
 */
void python_find_tasks(struct python_memory *memory, const struct python_facts *facts,
                       uint64_t runtime, struct parked_list *list, struct python_tasks *tasks);
