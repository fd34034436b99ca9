/*
 * Notices what is worth a look: a target that dies of a signal, or stays busy. The dispatch thread
 * feeds it, and any one other thread takes the triggers.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/map.h"

#define MAX_TRIGGERS 64

struct triggers_options {
    bool deaths;
    uint64_t busy_percent; /* of one CPU; 0 for no trigger. Weights must be nanoseconds */
    uint64_t busy_for;
};

struct trigger {
    pid_t pid;
    int signal; /* 0 if it is busy */
};

struct triggers {
    struct triggers_options options;
    uint64_t window_start;
    struct map used;       /* by PID: nanoseconds in this window */
    struct map busy_since; /* by PID */

    pthread_mutex_t lock;
    struct trigger raised[MAX_TRIGGERS];
    size_t trigger_count;
};

void triggers_init(struct triggers *triggers, const struct triggers_options *options);
void triggers_deinit(struct triggers *triggers);

/* Call whenever sampling starts, or goes on after a gap. */
void triggers_restart(struct triggers *triggers, uint64_t time);
void triggers_sample(struct triggers *triggers, uint32_t pid, uint64_t weight);
/* These two return whether they raised an trigger. */
bool triggers_tick(struct triggers *triggers, uint64_t time);
bool triggers_death(struct triggers *triggers, pid_t pid, int signal);

/* The oldest first. */
bool triggers_take(struct triggers *triggers, struct trigger *trigger);
