/*
 * The small process that does the holding, and how to talk to it. Private to suspend.
 *
 * It traces the threads, so the kernel lets them go when it dies, however it dies: by its parent's
 * death, by its lease running out, or by request. It never consumes the status of a stop, since a
 * thread that stopped on its way to a signal would then lose the signal.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define HOLDER_BATCH 512

enum holder_verb {
    HOLDER_STOP,
    /* A release or restart of a thread that still runs gets EAGAIN. The holder's exit frees it. */
    HOLDER_RELEASE,
    HOLDER_RESTART, /* restart_call, and then the release */
};

/* Each request also renews the lease. The reply repeats it, with an errno for each tid. */
struct holder_message {
    uint64_t lease;
    uint32_t verb;
    uint32_t count;
    pid_t tids[HOLDER_BATCH];
    uint64_t first_arguments[HOLDER_BATCH]; /* for HOLDER_RESTART */
};

/* Returns its PID, and sets `channel`. It exits when that is closed, or when this thread ends. */
pid_t holder_spawn(int *channel);
