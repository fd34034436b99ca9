/*
 * Notices what is worth a look: a target that dies of a signal, or stays busy. The dispatch thread
 * feeds it, and any one other thread takes the triggers.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/map.h"
#include "engine/messages.h"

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
    atomic_uint event; /* the clock whose samples count */
    uint64_t window_start;
    struct map used;       /* by PID: nanoseconds in this window */
    struct map busy_since; /* by PID */

    pthread_mutex_t lock;
    struct trigger raised[MAX_TRIGGERS];
    size_t trigger_count;
};

void triggers_init(struct triggers *triggers, const struct triggers_options *options);
void triggers_deinit(struct triggers *triggers);

/* How the dispatch thread feeds them. */
struct slot_observer triggers_observer(struct triggers *triggers);

/* The oldest first. */
bool triggers_take(struct triggers *triggers, struct trigger *trigger);
