/*
 * The dispatch thread: takes the merged stream in time order, keeps the processes as of each
 * record, finishes stacks, and gives each recording what concerns it. It never waits for output.
 */
#pragma once

#include "engine/pipeline.h"

int dispatch_create(struct engine *engine, struct dispatch **result);
/* Returns once a MESSAGE_QUIT has come through. */
void dispatch_join(struct dispatch *dispatch);
void dispatch_destroy(struct dispatch *dispatch);
