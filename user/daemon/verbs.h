/* What each request of docs/control-protocol.md does. Private to daemon. The control thread's. */
#pragma once

#include "control/fields.h"
#include "control/server.h"
#include "daemon/state.h"

/* What a verb's step returns to be called again. */
#define VERB_WAITS 1

struct request {
    struct connection *connection; /* NULL once its socket has been handed over */
    const struct verb *verb;
    uint64_t deadline;
    json_t *reply; /* what is sent if the request succeeds */
    struct error error;

    /* The members of the request's object. */
    const char *name;
    json_t *options;
    pid_t pid;
    uint64_t amounts[2];
    bool lists_tasks;
    uint64_t from; /* nanoseconds of UTC, or 0, as `to` is */
    uint64_t to;

    bool begun;
    uint64_t job_serial;
    struct job_ticket ticket;
    struct hold_task *hold_task;
    struct task_listing *tasks; /* once a snapshot waits for them */
    struct history *history;    /* while it reads a recording's files */
};

enum verb_needs {
    NEEDS_NAME = 1,
    NEEDS_OPTIONS = 2,
    NEEDS_PID = 4,
    NEEDS_ENGINE = 8,
    NEEDS_JOB = 16,
    NEEDS_LIVE_JOB = 32,
    TAKES_TASKS = 64,  /* an optional member */
    TAKES_RANGE = 128, /* two optional members */
};

/* Both functions return 0, VERB_WAITS or an error. `job` is NULL if the request has none now. */
struct verb {
    const char *name;
    enum verb_needs needs;
    const char *amounts[2]; /* the names of its optional durations */
    int (*begin)(struct daemon *daemon, struct request *request, struct job *job);
    /* After VERB_WAITS: called whenever anything happens. `late` is past the deadline. */
    int (*resume)(struct daemon *daemon, struct request *request, struct job *job, bool late);
};

/* In each list, the last has no name. */
extern const struct verb recording_verbs[];
extern const struct verb process_verbs[];

/* Fills in the request from what its connection has sent, and carries out nothing. */
int requests_parse(struct request *request);

const struct verb *verbs_find(const char *name);
/* The error for a request that the daemon's phase does not allow. */
int verbs_refuse(const struct daemon *daemon, struct error *error);
