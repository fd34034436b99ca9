/*
 * Checks the protocol's object of options, and stores it in settings. This is the one validation,
 * for the command line and for the daemon's clients. No state.
 */
#pragma once

#include "control/option.h"

enum option_scope {
    OPTIONS_ALL,
    OPTIONS_CHANGEABLE, /* only those that `ctl set` takes */
};

/*
 * Lays `given` over the settings, which options_init or an earlier call has filled in. Their text
 * then points into `given`. Returns -EINVAL or -ENOMEM, with the settings partly changed.
 */
int options_apply(const struct option_table *table, enum option_scope scope, json_t *given,
                  void *settings, struct error *error);

/* How many of the options with this `conflict` are given. A flag that is false is not. */
unsigned options_count_rivals(const struct option_table *table, const char *conflict,
                              const json_t *given);

static inline bool option_is_in(const struct option_spec *spec, enum option_scope scope)
{
    return scope == OPTIONS_ALL || spec->changeable;
}
