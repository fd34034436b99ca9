/* Exporting a trace to a file, for `export` and `record`. No state. */
#pragma once

#include "cli/options/selection.h"
#include "export/export.h"

#define EXPORT_ARGUMENTS_HELP \
    "Include the arguments of commands, which can hold passwords, and not only programs' names"

/*
 * Reports whatever goes wrong, and returns an exit status. `path` may be "-". `is_partial`, unless
 * NULL, says whether the file has only one of several events that were sampled together.
 */
int export_selection(const struct selection *selection, const struct export_format *format,
                     const struct export_options *options, const char *path, bool *is_partial);
