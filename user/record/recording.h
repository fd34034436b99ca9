/*
 * One recording, from its targets to its trace. The control thread's.
 *
 *     create    claims a slot and opens the perf events; nothing is written yet
 *     start     the trace's header, the rundown, and then sampling
 *     service   whenever recording_fd is readable
 *     stop      in the one safe order; the trace is whole once the progress says `done`
 *     destroy   at any point; after start, it stops the recording and waits for the trace
 */
#pragma once

#include "os/perf.h"
#include "record/engine.h"
#include "record/sink.h"
#include "record/target.h"

struct recording_options {
    struct target *target;   /* borrowed, as is the description */
    const char *description; /* of the target, for the trace */
    struct perf_sampling sampling;
    enum rs_unwind unwind;
    bool waits; /* the engine must have been made for them */
};

struct recording;

int recording_create(struct engine *engine, const struct recording_options *options,
                     struct recording **result, struct error *error);
/* `fd` is borrowed until destroy. Returns the error of writing to it. */
int recording_start(struct recording *recording, int fd);
int recording_fd(const struct recording *recording);
void recording_service(struct recording *recording);
struct sink_progress recording_progress(struct recording *recording);
void recording_stop(struct recording *recording, const char *reason);
void recording_destroy(struct recording *recording);

/* "auto", "user" or "fp"; NULL past the last. */
const char *recording_unwind_name(unsigned unwind);
