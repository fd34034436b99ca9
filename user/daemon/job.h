/*
 * A recording in the daemon: its name, its outputs and its end. The recording itself is destroyed
 * as soon as it has closed, which frees its slot; the job stays, for `status` and `save`.
 * The control thread's.
 */
#pragma once

#include "daemon/flight_saver.h"
#include "daemon/job_target.h"
#include "daemon/readers.h"

/* What the daemon lends to its jobs. */
struct job_context {
    struct engine *engine;
    int poller;          /* the daemon's epoll descriptor */
    int wakeup;          /* a wake-up descriptor that the poller watches */
    struct budget *kept; /* of all flight recorders together */
};

struct job {
    struct job_context context;
    uint64_t serial;
    char *name;
    json_t *options;              /* what the text of `settings` points into */
    struct job_settings settings; /* in force now; their target is empty once `target` is open */
    struct job_target *target;
    struct job_target *command; /* NULL unless the job ends with one that is not its target */

    struct recording *recording; /* NULL once the recording has ended */
    struct output *file;         /* NULL if there is no file or folder, or after the end */
    struct flight_saver *flight_saver;
    struct readers readers;

    uint64_t started_at;
    uint64_t length;        /* its first delay and its duration; 0 if it has no duration */
    uint64_t closing_since; /* 0 until the job is stopped */
    uint64_t ended_at;      /* 0 until its recording has closed */
    const char *reason;
    bool unwanted; /* the job is to be destroyed once it has settled */
    /* As of the last job_refresh, or of the recording's end. */
    struct slot_counts counts;
    struct queue_progress progress;
    int trouble; /* the error that the output is waiting out, or 0 */
};

/* Tickets of the file and of the flight recorder. */
struct job_ticket {
    uint64_t of[2];
};

/* The part of the daemon's budget that a recording, or a stream, gets unless it asks. */
size_t job_usual_memory(size_t whole, bool keeps);

/*
 * `peer` is the client's process. After a failure `result` is NULL, unless an output was open
 * already: then it is a job that is stopped and unwanted, and must be serviced until it settles.
 */
int job_create(const struct job_context *context, const char *name, json_t *options, pid_t peer,
               struct job **result, struct error *error);
/* The job must have settled. */
void job_destroy(struct job *job);

/* Returns when to call it again. */
uint64_t job_service(struct job *job);
/* Whether the recording is running or paused. */
bool job_is_live(const struct job *job);
/* Whether the recording has ended, and no save is under way. */
bool job_has_settled(const struct job *job);
/* Applies the options of `set`. After a failure nothing has changed. */
int job_change(struct job *job, json_t *options, pid_t peer, struct error *error);
void job_stop(struct job *job, const char *reason);

/* job_outputs.c */

/* For job_create. */
int job_open_outputs(struct job *job, struct error *error);
/* Makes the next flush bring the job's file up to the present. */
void job_catch_up(struct job *job);
struct job_ticket job_flush(struct job *job, bool durable);
/* Whether the outputs have written all that came before the flush that gave the ticket. */
bool job_has_reached(const struct job *job, struct job_ticket ticket);
/* Whether the job's file or folder is not taking what is written. */
bool job_is_stalled(const struct job *job);
/* Gives up on every output that is not taking what is written. */
void job_abandon(struct job *job);
/* Brings `counts`, `progress` and `trouble` up to date. */
void job_refresh(struct job *job);
/* Returns 0 unless the job's output has failed. */
int job_check_output(struct job *job, struct error *error);

/* job_status.c */

json_t *job_status(struct job *job);
