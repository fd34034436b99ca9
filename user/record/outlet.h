/*
 * One way out of a recording: a file, a run of rotated files, a flight recorder or a stream. It has
 * its own queue, thread, rundown and counts, so each of its traces stands alone and its troubles
 * are its own. recording.h opens and drops outlets. The control thread's.
 */
#pragma once

#include "record/sink.h"

struct outlet_options {
    struct destination *destination; /* taken over, even by a call that fails */
    size_t queue_limit;
    size_t intern_limit;
    uint64_t cut_every; /* a new trace this often, unless it is 0 */
    uint64_t cut_size;  /* and at this size */
    bool surveys_each;  /* else a later trace describes only the processes that it has samples of */
    bool opens_at_once; /* as for a sink */
    bool syncs_at_end;
};

struct outlet;

struct sink_progress outlet_progress(const struct outlet *outlet);
struct destination *outlet_destination(const struct outlet *outlet);

/* Each returns a ticket, for when everything up to now has been written: after any rundown. */
uint64_t outlet_flush(struct outlet *outlet, bool durable);
/* The same, in a trace that has ended. */
uint64_t outlet_cut(struct outlet *outlet);
/* Also true once it is done. */
bool outlet_has_reached(const struct outlet *outlet, uint64_t ticket);

/* Ends its trace whole, while the recording goes on. */
void outlet_close(struct outlet *outlet, const char *reason);
