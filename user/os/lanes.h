/*
 * Runs jobs that may hang, away from the threads that must not. Jobs with one key run in order, on
 * a thread that lasts as long as they do, so one that hangs holds up only its own kind. Any thread.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct lane_job {
    uint64_t key;
    void (*run)(struct lane_job *job);
    void (*release)(struct lane_job *job); /* the lane has finished with it */
    /* Private. */
    struct lane_job *next;
    uint64_t submitted_at;
    bool done;
};

struct lanes;

int lanes_create(uint64_t patience, struct lanes **result);
/* Waits for the jobs, but leaves behind those of a lane that is stuck. */
void lanes_destroy(struct lanes *lanes);

/* After an error, neither of the job's functions is called. */
int lanes_submit(struct lanes *lanes, struct lane_job *job);
/* Returns whether it has run. Waits until it, or the job in its way, is older than the patience. */
bool lanes_await(struct lanes *lanes, const struct lane_job *job);
