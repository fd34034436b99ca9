/* Exporting a trace to a file, for `export` and `record`. No state. */
#pragma once

#include "cli/selection.h"
#include "export/export.h"

/* Reports whatever goes wrong, and returns an exit status. `path` may be "-". */
int export_selection(const struct selection *selection, const struct export_format *format,
                     const struct export_options *store, const char *path);
