/*
 * Holds the threads of one process still, by PTRACE_SEIZE and PTRACE_INTERRUPT, never by SIGSTOP.
 * So the process's parent sees nothing, its signals wait, and if it was stopped it stays stopped.
 *
 * A hold is a lease: unless it is renewed it ends by itself, and it ends if we die. Every call has
 * a deadline. An error's text starts with a stable code, which goes with its number:
 *
 *     no-such-process -ESRCH    already-suspended -EALREADY    not-suspended -ENOENT
 *     already-traced  -EBUSY    timeout           -ETIMEDOUT
 *
 * One thread uses a hold, and must outlive it.
 */
#pragma once

#include "base/map.h"
#include "os/procfs.h"

#define HOLDER_NAME "ringside-hold" /* of the child process that does the holding */

struct hold_restart {
    pid_t tid;
    uint64_t first_argument;
};

struct hold {
    int procfs; /* borrowed */
    pid_t pid;
    int pidfd;
    pid_t holder; /* 0 while nothing is held */
    int channel;
    uint64_t lease;
    uint64_t granted_until; /* the last lease that the holder confirmed ends no sooner */
    unsigned refusals;
    struct map stopped;                  /* the threads that were told to stop */
    ARRAY(struct hold_restart) restarts; /* for threads in `stopped` */
    bool suspended;                      /* every thread was told to stop */
};

struct hold_report {
    size_t threads;
    size_t in_kernel; /* held threads that stop only when their system call returns */
};

/*
 * A thread's id stands for its process. Refuses our own, and a kernel thread. Deinit is always
 * safe.
 */
int hold_init(struct hold *hold, int procfs, pid_t pid, uint64_t lease, struct error *error);
/* Releases whatever is held. */
void hold_deinit(struct hold *hold);

/* Holds every thread, until no new one appears. After a failure nothing is held. */
int hold_suspend(struct hold *hold, struct hold_report *report, struct error *error);
/* Fails with not-suspended if the lease has run out, and with no-such-process if it was killed. */
int hold_renew(struct hold *hold, uint64_t lease, struct error *error);
int hold_resume(struct hold *hold, struct error *error);

bool hold_target_is_gone(const struct hold *hold);

/* Gets ready to stop threads, so that the time for that is not spent while any is stopped. */
int hold_prepare(struct hold *hold, struct error *error);
/* Tells some threads to stop. One that is on no CPU afterwards will run no more of its own code. */
int hold_stop_threads(struct hold *hold, const struct pid_list *threads, struct error *error);
/* The release is to make this thread's system call again; see suspend/restart.h. */
int hold_restart_call(struct hold *hold, struct hold_restart restart);
/* Releases the threads that were told to stop, unless the whole process is suspended. */
void hold_release_threads(struct hold *hold);
