/*
 * Captures every thread of a process at one instant, at almost no cost to it.
 *
 * Stopping a sleeping thread makes some system calls fail with EINTR, so sleepers are copied where
 * they lie, and only threads that run are stopped. The threads are then listed again. If each is
 * either held, or on no CPU with the same count of switches as at its copy, then none has run
 * between the two listings, and any moment between them is the instant. A thread that has moved is
 * copied again, and in the end stopped. Nothing is unwound or named until all are released.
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
    uint64_t paused;    /* from telling the first thread to stop until all were released */
    bool exact;         /* false if the deadline came first */
    struct buffer maps; /* the text of /proc/TID/maps, at the instant */
    pid_t maps_tid;
    ARRAY(struct instant_thread) threads; /* by id */
};

/*
 * Returns -EAGAIN after an exec. A process that the hold has suspended stays so. Deinit is safe
 * after a failure.
 */
int instant_capture(struct instant *instant, struct kernel *kernel, struct hold *hold,
                    struct runtime_reader *reader, struct error *error);
void instant_deinit(struct instant *instant);
