/*
 * Copies the stacks of the threads that are already waiting when a slot's window opens, which no
 * switch reports. A worker does that for each process. The control thread orders the copies, and
 * one other thread then takes them.
 */
#pragma once

#include "engine/plugin.h"

struct sleepers;

/* Lists the threads and starts the workers. Never waits for a target. NULL without memory. */
struct sleepers *sleepers_order(const struct engine_resources *resources, unsigned slot);

/*
 * Calls `take` for each copy, unless its process is stuck, and then destroys them all. A copy is
 * right only if its thread has not run again by `copied_at`.
 */
void sleepers_take(struct sleepers *sleepers,
                   void (*take)(void *context, struct sleeper *sleeper, uint64_t copied_at),
                   void *context);
