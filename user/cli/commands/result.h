/*
 * What -o names, for a command that makes a trace: that trace or, as with profile.html, an export
 * of it. The trace then goes to profile.html.trace, which is removed only once the export is whole,
 * so that neither a failure nor a kill loses it.
 *
 * Order of calls: init; open; settle, once the trace is sure to begin; finish, once it is closed.
 * Without settle, deinit leaves the folder as it was. Zeroed is safe to deinit. The main thread's.
 */
#pragma once

#include "export/export.h"
#include "os/user_file_claim.h"

struct result {
    const char *path;                   /* borrowed; once it is open, where the result will be */
    const struct export_format *format; /* NULL if the result is the trace */
    struct export_options options;
    struct user_file_claim trace;
    uint64_t size; /* of the export, once it is finished */
};

/* Exits if the name ends as that of a format which we do not have. */
void result_init(struct result *result, const char *path);
void result_deinit(struct result *result);

/*
 * Returns a descriptor for the trace, which the caller closes. With `any_name`, a name that another
 * run is writing gives way to a numbered one.
 */
int result_open(struct result *result, bool any_name, struct error *error);
void result_settle(struct result *result);
/*
 * Exports the measure that the trace is best shown in, and returns an exit status. That is wall for
 * a trace of `record --off-cpu`, and otherwise the trace's first measure.
 */
int result_finish_default(struct result *result);
