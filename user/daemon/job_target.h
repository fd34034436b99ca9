/*
 * A job's target, held open and watched by the daemon's poller. It is apart from the job, since
 * `set` opens a new target before it closes the old one. The control thread's.
 */
#pragma once

#include "recording/options.h"

struct job_target {
    struct target target;
    char *description;
    json_t *cgroup_options; /* the options of a `set` that opens the cgroup again; or NULL */
    uint64_t check_due;     /* when to look whether the cgroup has been removed */
};

/* `peer` is the client's process, which is the target if the settings have a command. */
int job_target_create(struct target_settings *settings, pid_t peer, int poller,
                      struct job_target **result, struct error *error);
void job_target_destroy(struct job_target *target);
