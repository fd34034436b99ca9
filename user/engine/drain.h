/*
 * The drain thread: moves records from the kernel's rings into the merge, and gives those sources
 * their watermarks. It opens newly mapped files, but never parses one and never waits for output.
 */
#pragma once

#include "engine/pipeline.h"

int drain_create(struct engine *engine, struct drain **result, struct error *error);
/* Stops the thread, and leaves its sources idle. */
void drain_destroy(struct drain *drain);

/* Asks for the watermarks to pass the present moment as soon as they can. Any thread. */
void drain_hurry(struct drain *drain);
