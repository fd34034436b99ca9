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
    HOLDER_RELEASE, /* only a quick way; a thread that has not stopped yet is released by the exit
                     */
};

/* Each request also renews the lease. The reply is the same, with an errno in place of each tid. */
struct holder_message {
    uint64_t lease;
    uint32_t verb;
    uint32_t count;
    pid_t tids[HOLDER_BATCH];
};

/* Returns its PID, and sets `channel`. It exits when that is closed, or when this thread ends. */
pid_t holder_spawn(int *channel);
