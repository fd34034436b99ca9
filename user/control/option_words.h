/*
 * Gathers options that were typed, or came from variables, into the protocol's object, `given`.
 * Text goes in as it is, even if it is not UTF-8. Failures are -EINVAL or -ENOMEM. No state.
 */
#pragma once

#include "control/option.h"

/* Checks one option's value, and adds it. `word` is NULL for a flag. */
int option_take_word(const struct option_table *table, struct option_ref option, const char *word,
                     json_t *given, struct error *error);
/* Takes --no-NAME. */
int option_take_negation(struct option_ref option, json_t *given, struct error *error);

/* Copies each member of `defaults` for which `given` has neither a value nor a rival. */
int options_add_defaults(const struct option_table *table, const json_t *defaults, json_t *given,
                         struct error *error);
