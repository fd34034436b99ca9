/*
 * Reaches a HotSpot JVM's attach socket. The JVM opens that when it gets SIGQUIT and finds a
 * certain file, the *trigger*. If anything is amiss, the signal instead makes it print all its
 * threads, or ends the process; so it is sent only when all is known to be right.
 *
 * Only a name fetcher's job uses it.
 */
#pragma once

#include "runtimes/jvm/jvm.h"

/* Zeroed is new. */
struct jvm_attach {
    const char *reason; /* why the JVM is not fit to be asked; else NULL */
    uint64_t waiting_since;
    bool has_connected;
    uint64_t missed_at; /* when the socket was found to have gone since; else 0 */
    pid_t signalled;    /* the thread that got a signal which has not brought the socket; else 0 */
    bool has_trigger;
    char resting_call[256]; /* the system call in which the dispatcher waited, before the signal */
};

/* Returns the socket; or -EAGAIN if the JVM may be fit later, with a `problem` if that drags on. */
int jvm_attach_connect(struct jvm_attach *attach, const struct name_fetch *fetch,
                       const struct jvm_flags *flags, struct error *problem);
/* Deletes the trigger, unless the JVM has yet to look for it. */
void jvm_attach_tidy(struct jvm_attach *attach, const struct name_fetch *fetch);
