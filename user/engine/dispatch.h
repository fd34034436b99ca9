/*
 * The dispatch stage: takes the merged stream in time order, keeps the processes as of each item,
 * and gives each item to whoever owns its type. It never waits for output, and it waits for a
 * worker only until that worker's deadline. One thread at a time.
 */
#pragma once

#include "engine/state.h"

/* Without a kernel in the engine's resources, it keeps no unwind tables. */
int dispatch_create(struct engine *engine, struct dispatch **result);
void dispatch_destroy(struct dispatch *dispatch);

/* Takes all that the merge has ready. Returns false once a MESSAGE_QUIT has come through. */
bool dispatch_take_ready(struct dispatch *dispatch);
