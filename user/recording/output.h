/*
 * One way out of a recording: a file, a run of rotated files, a flight recorder or a stream. It has
 * its own queue, thread, rundown and counts, so each of its traces stands alone and its troubles
 * are its own. recording.h opens and drops outputs. The control thread's.
 */
#pragma once

#include "output/queue.h"

struct output_options {
    struct storage *storage; /* taken over, even by a call that fails */
    size_t queue_limit;
    size_t intern_limit;
    uint64_t cut_every; /* a new trace this often, unless it is 0 */
    uint64_t cut_size;  /* and at this size */
    bool
        runs_down_each; /* else a later trace describes only the processes that it has samples of */
    bool opens_at_once; /* as for a queue */
    bool syncs_at_end;
};

struct output;

struct queue_progress output_progress(const struct output *output);
struct storage *output_storage(const struct output *output);

/* Each returns a ticket, for when everything up to now has been written: after any rundown. */
uint64_t output_flush(struct output *output, bool durable);
/* The same, in a trace that has ended. */
uint64_t output_cut(struct output *output);
/* Makes the next flush reach the present, with the waits that are still going on. */
void output_catch_up(struct output *output);
/* Also true once it is done. */
bool output_has_reached(const struct output *output, uint64_t ticket);

/* Ends its trace whole, while the recording goes on. */
void output_close(struct output *output, const char *reason);
