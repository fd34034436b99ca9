/*
 * Holds a reading command to its limits on memory, CPU time and output. They are measured for the
 * whole process, so no analysis or format has to know of them. There is one watchdog, and it is the
 * main thread's.
 */
#pragma once

#include <stdio.h>

#include "trace/read_limits.h"

/*
 * From now on, the process ends with one line and `exit_status` if it passes the limit on memory or
 * on time. The limits are borrowed for good. It uses SIGPROF.
 */
void watchdog_start(struct read_limits *limits, int exit_status);

/* What a stream of watchdog_limit_output needs. It must outlive that stream. */
struct limited_output {
    FILE *out;
    struct read_limits *limits; /* NULL for none */
};

/*
 * A stream that passes its bytes on to `output->out`, and fails once they pass the limit. Closing
 * it leaves `output->out` open. NULL if memory ran out.
 */
FILE *watchdog_limit_output(struct limited_output *output);
