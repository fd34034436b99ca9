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
    int poller; /* an epoll descriptor, and a wake-up in it */
    int wakeup;
    struct budget *kept; /* of all flight recorders together */
};

struct job {
    struct job_context context;
    uint64_t serial;
    char *name;
    json_t *options;              /* what the text of `settings` points into */
    struct job_settings settings; /* in force now; their target is empty once `target` is open */
    struct job_target *target;

    struct recording *recording; /* NULL once it has ended */
    struct output *file;         /* NULL then too, or if there is none */
    struct flight_saver *flight_saver;
    struct readers readers;

    uint64_t started_at;
    uint64_t closing_since; /* these two are 0 until they happen */
    uint64_t ended_at;
    const char *reason;
    bool unwanted; /* it is to be forgotten once it has settled */
    /* As of its end, if it has ended. */
    struct recording_counts counts;
    struct queue_progress progress;
    int trouble;
};

/* Tickets of the file and of the flight recorder. */
struct job_ticket {
    uint64_t of[2];
};

/* The part of the daemon's budget that a recording, or a stream, gets unless it asks. */
size_t job_usual_memory(size_t whole, bool keeps);

/* If this fails after the recording has begun, it gives a job that is failed and unwanted. */
int job_create(const struct job_context *context, const char *name, json_t *options, pid_t peer,
               struct job **result, struct error *error);
/* Only once it has settled. */
void job_destroy(struct job *job);

/* Returns when to call it again. */
uint64_t job_service(struct job *job);
/* Whether it is running or paused. */
bool job_is_live(const struct job *job);
/* Whether it has ended, and no save is under way. */
bool job_has_settled(const struct job *job);

int job_change(struct job *job, json_t *options, pid_t peer, struct error *error);
struct job_ticket job_flush(struct job *job, bool durable);
bool job_has_reached(const struct job *job, struct job_ticket ticket);

void job_stop(struct job *job, const char *reason);
/* Gives up on every output that is not taking what is written. */
void job_abandon(struct job *job);
/* Brings `counts`, `progress` and `trouble` up to date. */
void job_refresh(struct job *job);
/* Returns 0 unless its output has failed. */
int job_check_output(struct job *job, struct error *error);
