/*
 * The rundown of one recording: lists its targets, reads each, and sends the facts through the
 * merge like any live event. It waits for room with nothing held, and past its deadline the trace
 * says that it is incomplete. The control thread's.
 */
#pragma once

#include "record/pipeline.h"
#include "record/target.h"

enum survey_reason {
    SURVEY_START,
    SURVEY_LOSS,
    SURVEY_STOP,
};

void survey_run(struct engine *engine, const struct subscriber *subscriber,
                const struct target *target, enum survey_reason reason);

/* Opens the wait window, and sends the stacks of the targets that are already waiting. */
void survey_first_waits(struct engine *engine, const struct subscriber *subscriber);
/* Closes it, and sends each target's time since its last record. */
void survey_last_waits(struct engine *engine);
