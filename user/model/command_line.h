/*
 * A process's arguments as the one line that a trace has for them, whether they come from its exec
 * or from /proc. Each result is the caller's to free, and NULL without memory. No state.
 */
#pragma once

#include <stddef.h>

#include "abi/record.h"

/* Each argument ends in a NUL. Past RS_MAX_ARGUMENTS bytes, a mark takes the middle's place. */
char *command_line_from_text(const char *arguments, size_t length);
char *command_line_from_record(const struct rs_arguments *record);
