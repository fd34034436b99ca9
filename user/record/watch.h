/*
 * Notices what is worth a look: a target that dies of a signal, or stays busy. The dispatch thread
 * feeds it, and any one other thread takes the alarms.
 */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/map.h"

#define WATCH_MAX_ALARMS 64

struct watch_options {
    bool deaths;
    uint64_t busy_percent; /* of one CPU; 0 for no alarm. Weights must be nanoseconds */
    uint64_t busy_for;
};

struct alarm {
    pid_t pid;
    int signal; /* 0 if it is busy */
};

struct watch {
    struct watch_options options;
    uint64_t window_start;
    struct map used;       /* by PID: nanoseconds in this window */
    struct map busy_since; /* by PID */

    pthread_mutex_t lock;
    struct alarm alarms[WATCH_MAX_ALARMS];
    size_t alarm_count;
};

void watch_init(struct watch *watch, const struct watch_options *options);
void watch_deinit(struct watch *watch);

/* Call whenever sampling starts, or goes on after a gap. */
void watch_restart(struct watch *watch, uint64_t time);
void watch_sample(struct watch *watch, uint32_t pid, uint64_t weight);
/* These two return whether they raised an alarm. */
bool watch_tick(struct watch *watch, uint64_t time);
bool watch_death(struct watch *watch, pid_t pid, int signal);

/* The oldest first. */
bool watch_take_alarm(struct watch *watch, struct alarm *alarm);
