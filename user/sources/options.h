/*
 * The options of every source. Each source defines NAME_options in its own options.c, and the
 * registry gathers them, so a source's new option needs no edit outside its folder. No state.
 */
#pragma once

#include "base/buffer.h"
#include "control/option.h"
#include "sources/registry.h"

struct source_options {
    struct option_table table; /* of struct NAME_settings */
    /*
     * Checks the source's settings against other sources'; may be NULL. `ctl set` first tries its
     * options over the defaults, so neither this nor the table's `finish` may demand that another
     * option be given. `implies` is for that.
     */
    int (*check)(const struct source_settings *all, struct error *error);
    /* Appends what `ctl status` says of the source, given a recording's status; may be NULL. */
    void (*summarize)(const json_t *status, struct buffer *out);
};

#define SOURCE_DECLARE_OPTIONS(name) extern const struct source_options name##_options;
EACH_SOURCE(SOURCE_DECLARE_OPTIONS)

/* Of struct source_settings. */
extern const struct option_table source_option_table;

/* Appends a phrase such as "cpu-clock at 999 Hz, and waits", given a recording's status. */
void source_options_summarize(const json_t *status, struct buffer *out);
