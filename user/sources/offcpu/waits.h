/*
 * The waits that no switch reports: those that are going on when a slot's window opens or closes,
 * or when one of its traces begins or ends. The control thread's.
 */
#pragma once

#include "engine/pipeline.h"

/* Opens the window, and sends the stacks of the targets that are already waiting. */
void waits_begin(struct engine *engine, unsigned slot);
/* Closes it, and sends each target's time since its last record. */
void waits_end(struct engine *engine, unsigned slot);

/* The same records while it stays open. Push them, within a hold, at a time after the reading. */
void waits_read(const struct engine *engine, unsigned slot, struct buffer *records);
void waits_push(struct engine *engine, uint64_t time, const struct buffer *records);
