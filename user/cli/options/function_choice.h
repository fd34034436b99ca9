/* The function of a profile that a user means by a name. The main thread's. */
#pragma once

#include "analysis/profile.h"
#include "cli/ui/terminal.h"

/* Offsets for profile_text. The two are equal unless debug info has it both inlined and not. */
struct function_choice {
    size_t label;
    size_t inlined_label;
};

/*
 * Takes the function with this name, with or without a suffix such as `_[k]`. Failing that, it
 * takes the only one whose name ends in it, as `Shop::price` does, or else the only one that has it
 * anywhere; and says so on standard error. Fails with -ENOENT, or -EINVAL if several match.
 */
int function_choose(const struct profile *profile, const struct terminal *terminal,
                    const char *name, struct function_choice *choice, struct error *error);

static inline bool function_is_chosen(const struct function_choice *choice,
                                      const struct profile_function *function)
{
    return function->label == choice->label || function->label == choice->inlined_label;
}
