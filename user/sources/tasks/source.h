/* What the source of async tasks offers beyond the usual hooks. The control thread's. */
#pragma once

#include "sources/tasks/listing.h"

/*
 * Adds the process's tasks to the slot's traces. The listing, unless it is NULL, will be done soon,
 * and the engine's descriptor readable. `self` is the source's state.
 */
void tasks_source_list(void *self, unsigned slot, pid_t pid, struct task_listing *listing);
