/*
 * One recording, from its targets to its outputs. The control thread's. No call waits for output.
 *
 *     create       claims a slot and opens the perf events
 *     add_output   now or at any time before the stop; each begins with its rundown
 *     service      whenever engine_fd is readable, after any other call here, and when it asks
 *                  to be; the first starts sampling, once the rundowns are through
 *     stop         in the one safe order; every trace is whole once the state is DONE
 *     destroy      at any point; it stops the recording, and waits for its outputs
 */
#pragma once

#include "recording/output.h"
#include "recording/slot.h"
#include "recording/triggers.h"
#include "sources/tasks/listing.h"

struct recording_options {
    struct slot_options slot;
    const char *name; /* borrowed; NULL outside a daemon */
    struct triggers_options triggers;
    uint64_t delay; /* it begins with a pause of this length */
};

/* The reason to stop when a command that is not the target has ended. */
#define RECORDING_TIMING_ENDED "timing command ended"

enum recording_state {
    RECORDING_STARTING,
    RECORDING_RUNNING,
    RECORDING_PAUSED,
    RECORDING_SEALED,   /* it takes no more samples, and waits for its stop */
    RECORDING_STOPPING, /* in its last rundown */
    RECORDING_CLOSING,
    RECORDING_DONE,
};

struct recording;

int recording_create(struct engine *engine, const struct recording_options *options,
                     struct recording **result, struct error *error);
void recording_destroy(struct recording *recording);

/* Returns -EBUSY if there are too many, or else the error of writing. */
int recording_add_output(struct recording *recording, const struct output_options *options,
                         struct output **result);
/* For one whose progress says `done`. The others go with the recording. */
void recording_remove_output(struct recording *recording, struct output *output);

/* Returns when it wants to be called again. */
uint64_t recording_service(struct recording *recording);

/* Pause, delay, unpause, run_down, change and put_snapshot are for one that is running or paused.
 */
void recording_pause(struct recording *recording);
/* A pause that ends by itself, unless recording_pause or recording_unpause comes first. */
void recording_delay(struct recording *recording, uint64_t length);
void recording_unpause(struct recording *recording);
void recording_run_down(struct recording *recording);
/* After a failure nothing has changed. After success, what the old options lent is free. */
int recording_change(struct recording *recording, const struct slot_options *options,
                     struct error *error);
/* Copies in the threads of a snapshot's own trace, if it is running and covers the process. */
void recording_put_snapshot(struct recording *recording, pid_t pid, const struct buffer *trace);
/*
 * Adds the process's async tasks to that, and returns whether it does. The listing, unless it is
 * NULL, will then be done soon, and engine_fd readable.
 */
bool recording_list_tasks(struct recording *recording, pid_t pid, struct task_listing *listing);

/* Closes its entry points, and waits for nothing. */
void recording_seal(struct recording *recording);
void recording_stop(struct recording *recording, const char *reason);
/* recording_stop, with the exit status of the command that was recorded. */
void recording_stop_after_command(struct recording *recording, const char *reason, int status);

enum recording_state recording_state(const struct recording *recording);
struct slot_counts recording_counts(const struct recording *recording);
bool recording_take_trigger(struct recording *recording, struct trigger *trigger);
