/* Files that the user asked for. Under sudo they belong to the user who ran sudo. No state. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

enum output_kind {
    OUTPUT_TRACE,  /* mode 0600; an earlier file is kept as PATH.old */
    OUTPUT_RESULT, /* the usual mode; an earlier file is replaced */
};

/* Returns a descriptor. "-" is standard output. Devices and FIFOs are opened as they are. */
int output_open(const char *path, enum output_kind kind, struct error *error);
