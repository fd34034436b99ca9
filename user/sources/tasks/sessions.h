/*
 * The sessions with runtimes that tell of their own tasks. A session stays in the list after it is
 * stopped, until its last events have come. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "base/budget.h"
#include "runtimes/task_session.h"

struct listed_session {
    struct task_session *session;
    bool is_stopped;
    size_t charged;
};

struct sessions {
    ARRAY(struct listed_session) all;
};

void sessions_deinit(struct sessions *sessions, struct budget *budget);

/* The result is borrowed, until sessions_stop. */
int sessions_start(struct sessions *sessions, const struct task_session_options *options,
                   struct task_session **result);
void sessions_stop(struct sessions *sessions, struct task_session *session);
/* Hands on the events that have come. Returns the time up to which all have, or UINT64_MAX. */
uint64_t sessions_read(struct sessions *sessions, struct budget *budget,
                       const struct task_session_round *round);
