/*
 * The requests that are about a recording's past by the clock: `times`, and `save` with a range.
 * The past is in the flight recorder and in the recording's files. Those are read on a thread of
 * the request's own, which needs nothing of the job or the engine, and the request lasts until that
 * thread ends. Private to daemon. The control thread's.
 */
#pragma once

#include "daemon/verbs.h"

/* The two steps of a verb, for both. A save has its range in `from` and `to`. */
int history_begin(struct daemon *daemon, struct request *request, struct job *job);
int history_resume(struct daemon *daemon, struct request *request, struct job *job, bool late);

/* For a request's end. Its thread can still run only if the daemon quits, and is then given up. */
void history_destroy(struct history *history);
