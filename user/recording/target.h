/* What a recording is of, checked and held open. The control thread's. */
#pragma once

#include "abi/capture.h"
#include "os/procfs.h"

struct target_options {
    enum rs_scope scope;
    const pid_t *pids; /* for RS_SCOPE_PROCESSES and RS_SCOPE_COMMAND */
    size_t pid_count;
    bool are_threads; /* `pids` are threads, without the rest of their processes */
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
    int poller;                          /* readable when one of them may have ended */
    /* For a target of threads. `named` has their processes. */
    struct {
        struct pid_list ids; /* in rising order */
        size_t ended;        /* so many of the first are known to have ended */
        uint64_t named_at;
        int procfs;
        int ticks; /* in `poller`: before Linux 6.9, nothing reports a thread's end */
    } threads;
};

/* Safe to deinit. */
#define TARGET_NONE \
    ((struct target){.cgroup = -1, .poller = -1, .threads = {.procfs = -1, .ticks = -1}})

/* Among processes, a thread's id stands for its own. Deinit is safe after a failure. */
int target_init(struct target *target, const struct target_options *options, struct error *error);
void target_deinit(struct target *target);

/* Whether every process or thread asked for has ended. Never, for a cgroup or the whole system. */
bool target_has_ended(struct target *target);

/* If so, its id may be another process's by now. */
bool target_process_has_ended(const struct target_process *process);
