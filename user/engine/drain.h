/*
 * The drain thread: moves records from the kernel's rings into the merge, and gives those sources
 * their watermarks. It has workers open newly mapped files, and waits for nothing.
 */
#pragma once

#include "engine/state.h"

int drain_create(struct engine *engine, struct drain **result, struct error *error);
/* Stops the thread, and leaves its sources idle. */
void drain_destroy(struct drain *drain);
