/* Tells what a file is that was given as a trace and is none. No state. */
#pragma once

#include "base/cursor.h"

/* How much of a file's start foreign_identify can use. */
#define FOREIGN_START_SIZE 4096

struct foreign_kind {
    const char *name; /* such as "a pprof profile" */
    const char *remedy;
    bool may_hold_traces; /* it is an archive, or is compressed */
};

/* NULL for a kind that is not known. */
const struct foreign_kind *foreign_identify(struct cursor start);
