/*
 * The list of outputs that a crash would leave unfinished, for the next daemon to close. `notes` is
 * the caller's JSON array, and each change is copied to the listener's lock file. One thread at a
 * time.
 */
#pragma once

#include "control/listener.h"
#include "daemon/job.h"

void crash_notes_add(const struct listener *listener, json_t *notes, const struct job *job);
/* Call once the job's outputs are closed whole. */
void crash_notes_remove(const struct listener *listener, json_t *notes, const struct job *job);
/* Closes the files that the notes name, and empties the notes. It can take long. */
void crash_notes_recover(const struct listener *listener, json_t *notes);
