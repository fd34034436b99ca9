/*
 * What the daemon's own files share: its state, and the ways to change that. Private to daemon. The
 * control thread's, except for the members that the loader has while it runs.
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
    /* Users know sealed, draining and unloading as detaching. */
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
    uint64_t past_workers_cpu_ns; /* of the engines that have been unloaded */

    enum daemon_phase phase;
    struct engine *engine;
    /* Loads and unloads the engine. While it runs, it owns `in_transit`, `load_error`, `notes`. */
    struct background_task loader;
    struct {
        struct engine *engine;
        struct lister *lister;
    } in_transit;
    struct error load_error;
    uint64_t look_at;   /* when the CPUs are next looked at, while sealed */
    uint64_t backoff;   /* how far a look at busy CPUs puts off `look_at` */
    struct error fault; /* why attaching failed; empty if it did not */
    bool has_attached;

    ARRAY(struct job *) jobs;
    uint64_t last_serial;
    struct budget kept; /* the part of the budget that is for flight recorders */
    json_t *notes;      /* for crash_notes.h */
    struct holds holds;

    uint64_t quit_since; /* 0 until the daemon is asked to quit */
    uint64_t quit_by;    /* the deadline for quitting, or 0 */
    int status;          /* what daemon_run returns, with `error` */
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
/* Destroys the jobs that have settled and are not wanted. Returns whether there were any. */
bool jobs_sweep(struct daemon *daemon);

/* requests.c */
/* Takes new requests, and goes on with those that wait. Returns when to call it again. */
uint64_t requests_service(struct daemon *daemon);
/* Answers the requests that are left when the daemon quits. */
void requests_finish(struct daemon *daemon);

/* status.c */
json_t *status_of_daemon(struct daemon *daemon);

/* memory_status.c */
json_t *status_of_memory(const struct daemon *daemon);
