/*
 * A process's own thread ids and clock, which in a container are not ours. Init and refresh read
 * its files in /proc, and belong on a worker. One thread at a time.
 */
#pragma once

#include "base/map.h"
#include "os/procfs.h"

struct namespaces {
    int procfs;
    pid_t pid;
    uint64_t clock_offset; /* its monotonic time, less the kernel's */
    bool nested;           /* in a PID namespace below ours */
    struct map own_tids;   /* from our id for a thread to its own */
};

/* `tid` is any thread of the process that lives. */
int namespaces_init(struct namespaces *namespaces, int procfs, pid_t pid, pid_t tid);
void namespaces_deinit(struct namespaces *namespaces);
/* Without memory the copy knows fewer threads, until it is refreshed. */
struct namespaces namespaces_copy(const struct namespaces *namespaces);

/* Learns of the threads that there are now. */
void namespaces_refresh(struct namespaces *namespaces);
/* Our id for a thread, or 0 if the last refresh did not find it. */
uint32_t namespaces_thread(const struct namespaces *namespaces, uint32_t own_tid);
