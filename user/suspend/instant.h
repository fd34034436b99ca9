/*
 * Captures every thread of a process at one instant, at almost no cost to it.
 *
 * Stopping a sleeping thread makes some system calls fail with EINTR, so sleepers are copied where
 * they lie, and only threads that keep running are stopped. Each round looks for threads that have
 * been on a CPU since their copy, and copies those again. When a round finds none, every copy was
 * right as that round began, and that is the instant. Threads that keep moving are stopped in the
 * end. Nothing is unwound or named until all are released.
 *
 * With few threads, a round lists them all and compares their counts of switches. With thousands,
 * some would wake during every such listing. So the scheduler is watched (kernel/switches.h), and a
 * round costs only as much as there are threads that have moved. Nor does a thread spoil a round by
 * waking after it began, unless that round copied it. The watch can miss a thread's arrival on a
 * CPU, so one listing after the release confirms it. If that fails, the capture starts again, and
 * in the end does without the watch. The maps are read after the release too, unless a first
 * attempt has shown that the process keeps unmapping code.
 *
 * One thread at a time.
 */
#pragma once

#include "kernel/threads.h"
#include "runtimes/reader.h"
#include "suspend/hold.h"
#include "suspend/mutex.h"

struct instant_thread {
    struct sleeper *copy;
    bool captured; /* if not, it never came to rest, and the copy has no stack */
    bool held;     /* we stopped it, so its state and kernel frames are our doing */
    struct mutex_sighting mutex;
};

struct instant {
    uint64_t time;
    uint64_t paused;    /* from each first stop to the release that followed it */
    bool exact;         /* false if the deadline came first */
    struct buffer maps; /* the text of /proc/TID/maps, at the instant */
    pid_t maps_tid;
    ARRAY(struct instant_thread) threads; /* by id */
};

/*
 * Returns -EAGAIN after an exec. A process that the hold has suspended stays so. Deinit is safe
 * after a failure. `watches` is for a kernel that was made with `watched_threads`.
 */
int instant_capture(struct instant *instant, struct kernel *kernel, bool watches, struct hold *hold,
                    struct runtime_reader *reader, struct error *error);
void instant_deinit(struct instant *instant);
