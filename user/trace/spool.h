/* Makes a trace that comes through a pipe one that can be read twice. No state. */
#pragma once

#include "base/error.h"

/*
 * Copies all that `fd` gives into an unnamed file in $TMPDIR, and returns that, ready to be read.
 * Input that is no trace is refused before the rest is copied. `name` is for messages.
 */
int trace_spool(int fd, const char *name, struct error *error);
