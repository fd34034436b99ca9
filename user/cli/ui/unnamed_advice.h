/* Tells the user how much code has no name, why, and how to get the names. The main thread's. */
#pragma once

#include <jansson.h>

#include "analysis/unnamed.h"
#include "cli/ui/terminal.h"
#include "symbols/remedy.h"

/*
 * Prints up to three lines, none of them empty; or nothing, if little is unnamed. `has_lines` says
 * that the profile was read with --lines. Returns 0 or -ENOMEM.
 */
int unnamed_print_advice(const struct profile *profile, const struct terminal *terminal,
                         bool has_lines);
/* The same facts, however little is unnamed, as a new object. NULL if memory ran out. */
json_t *unnamed_json(const struct profile *profile, bool has_lines);

/* What to type, or else to do, for debug info. Either may be empty; `first` is filled first. */
struct advice {
    struct buffer first;
    struct buffer second;
};

void advice_deinit(struct advice *advice);
/* `packages` has the `package` words of one or more remedies that are otherwise like this one. */
void advice_init(struct advice *advice, const struct remedy *remedy, const char *packages,
                 bool has_lines);
