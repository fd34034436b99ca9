/*
 * What the daemon's own files share: its state, and the ways to change that. Private to daemon. The
 * control thread's, but for what an background task has meanwhile.
 */
#pragma once

#include "control/listener.h"
#include "daemon/background_task.h"
#include "daemon/daemon.h"
#include "daemon/holds.h"
#include "daemon/job.h"

enum daemon_phase {
    PHASE_LOADING,
    PHASE_ACTIVE,
    /* These three are what users know as detaching. */
    PHASE_SEALED,
    PHASE_DRAINING,
    PHASE_UNLOADING,
    PHASE_DETACHED,
};

struct daemon {
    struct daemon_options options;
    struct listener listener;
    struct server *server;
    ARRAY(struct request *) requests;
    int procfs;
    int poller;
    int wakeup;
    uint64_t started_at;

    enum daemon_phase phase;
    struct engine *engine;
    struct background_task
        background_task; /* loads and unloads; it has the next two, and `notes`, meanwhile */
    struct engine *in_transit;
    struct error load_error;
    uint64_t look_at; /* when the CPUs are next looked at, while sealed */
    uint64_t backoff;
    struct error fault; /* empty if there is none */
    bool has_attached;

    ARRAY(struct job *) jobs;
    uint64_t last_serial;
    struct budget kept; /* the part of the engine's that is for flight recorders */
    json_t *notes;      /* outputs that may be unfinished */
    struct holds holds;

    uint64_t quit_since; /* 0 until it quits, as is the next */
    uint64_t quit_by;
    int status; /* and its error: what daemon_run returns */
    struct error error;
};

/* lifecycle.c */
void lifecycle_attach(struct daemon *daemon);
void lifecycle_detach(struct daemon *daemon, uint64_t first_look);
void lifecycle_quit(struct daemon *daemon, uint64_t deadline);
/* Returns when to call it again. */
uint64_t lifecycle_service(struct daemon *daemon);

/* jobs.c */
struct job *jobs_find(const struct daemon *daemon, const char *name);
int jobs_start(struct daemon *daemon, const char *name, json_t *options, pid_t peer,
               struct job **result, struct error *error);
uint64_t jobs_service(struct daemon *daemon);
/* Destroys those that have settled and are not wanted. Returns whether there were any. */
bool jobs_sweep(struct daemon *daemon);
/* Closes the files that the notes of an earlier daemon name. */
void jobs_recover(const json_t *notes);

/* requests.c: takes new ones and goes on with the others. Returns when to call it again. */
uint64_t requests_service(struct daemon *daemon);
/* Answers those that are left. */
void requests_finish(struct daemon *daemon);

/* status.c */
json_t *status_of_daemon(struct daemon *daemon);
json_t *status_of_job(struct job *job);
