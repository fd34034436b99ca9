/*
 * Tells the names of programs from their arguments, which can hold passwords, for results that are
 * made to be passed on. Arguments are in a recording's target, and in the names of threads: a
 * process that sets its title, as setproctitle does, also gives its main thread the first 15 bytes.
 * Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/stream.h"

struct programs {
    struct map executed;   /* by the hash of each name that the kernel took from a program's file */
    struct map titled;     /* by a PID and the first word of a title that it set */
    size_t first_executed; /* an offset for locations_text */
    size_t threads_seen;
};

void programs_deinit(struct programs *programs);

/*
 * Call after each stream_next, with NULL for the event at the end. In the stream's threads and
 * processes, it cuts titles to their first word. A failure fails the stream's locations.
 */
void programs_follow(struct programs *programs, struct stream *stream,
                     const struct stream_event *event);

/* Whether a target, as the summary has it, is a command; and not PIDs, a cgroup or everything. */
bool programs_is_command(const struct programs *programs, const char *target);
/* Appends the target: of a command, only the program. */
void programs_put_target(const struct programs *programs, const struct stream *stream,
                         const char *target, struct buffer *out);
