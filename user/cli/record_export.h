/*
 * `record -o profile.html`. The recording goes to profile.html.trace, which is removed only once
 * the export is whole, so that neither a failure nor a kill loses it. It owns the trace's name, and
 * borrows the path. The main thread's.
 */
#pragma once

#include "cli/record_options.h"

struct record_export {
    const struct export_format *format; /* NULL if the output is an ordinary trace */
    const char *path;                   /* as the user gave it */
    char *trace;
    uint64_t size; /* of the export, once it is finished */
};

/* If the output's name is that of a format, points the options at the trace instead. */
int record_export_init(struct record_export *export, struct record_options *options);
void record_export_deinit(struct record_export *export);

/* Call once the trace is closed. Both return an exit status. */
int record_export_finish(struct record_export *export, const struct record_options *options);
