/*
 * Reads one option's value, and words each refusal, whichever route the value came by. `label` is
 * what a message calls the option. Each function returns -EINVAL or -ENOMEM. No state.
 */
#pragma once

#include "base/text.h"
#include "control/option.h"
#include "os/pid_list.h"

/* "-F", "--keep", or "'uid'" for an option that only the protocol has. */
struct short_text option_label(const struct option_spec *spec);

/* A number as a person types it. Only the spec's type and bounds are used. */
int option_read_number(const struct option_spec *spec, const char *label, const char *text,
                       uint64_t *number, struct error *error);
/* A number as the protocol has it: an integer or, for a duration or size, text with a unit. */
int option_read_json_number(const struct option_spec *spec, const json_t *value, uint64_t *number,
                            struct error *error);

/* Appends what pid_list_parse takes. */
int option_read_pids(struct pid_list *list, const char *label, const char *text,
                     struct error *error);
/* Appends an array of integers. */
/* For an option of OPTION_TYPE_PIDS. */
int option_read_ids(const struct option_spec *spec, const char *text, struct pid_list *list,
                    struct error *error);
int option_read_json_pids(const struct option_spec *spec, const json_t *value,
                          struct pid_list *list, struct error *error);

int option_refuse_type(const struct option_spec *spec, struct error *error);
int option_no_memory(struct error *error);
