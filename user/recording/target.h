/* What a recording is of, checked and held open. The control thread's. */
#pragma once

#include "abi/capture.h"
#include "os/procfs.h"

struct target_options {
    enum rs_scope scope;
    const pid_t *pids; /* for RS_SCOPE_PROCESSES and RS_SCOPE_COMMAND */
    size_t pid_count;
    const char *cgroup;
    bool no_inherit; /* the processes alone, without their descendants */
};

struct target_process {
    pid_t pid;
    int pidfd;
};

struct target {
    enum rs_scope scope;
    bool no_inherit;
    int cgroup;                          /* a descriptor, or -1 */
    struct pid_list named;               /* the processes asked for */
    ARRAY(struct target_process) living; /* those not yet seen to have ended */
    int poller;                          /* readable when one of them ends */
};

/* A thread's id stands for its process. Deinit is safe after a failure. */
int target_init(struct target *target, const struct target_options *options, struct error *error);
void target_deinit(struct target *target);

/* Whether every process asked for has ended. Never, for a cgroup or the whole system. */
bool target_has_ended(struct target *target);

/* If so, its id may be another process's by now. */
bool target_process_has_ended(const struct target_process *process);
