/*
 * --focus and --ignore: whether a stack is wanted, by the names of its frames. Each name and each
 * stack is judged once. Zeroed keeps every stack. One thread at a time.
 */
#pragma once

#include "analysis/filter.h"
#include "analysis/locations.h"
#include "base/pattern.h"

struct focus_term {
    const char *text;
    struct pattern *pattern; /* NULL if the text is only a name */
    uint32_t finding;        /* what a match means */
};

struct focus {
    const char *refused; /* a pattern that could not be matched; results since then are wrong */

    /* The rest is private. */
    ARRAY(struct focus_term) terms;
    bool needs_match;
    struct map by_label;
    ARRAY(uint32_t) by_stack; /* by the trace's id, until its next reset */
    uint64_t generation;
};

/* Fails with -EINVAL, and a message that starts with `option`, unless the text can be used. */
int focus_check(const char *option, const char *text, struct error *error);

/* The filter's texts are borrowed. Call focus_deinit after a failure too. */
int focus_init(struct focus *focus, const struct profile_filter *filter, struct error *error);
void focus_deinit(struct focus *focus);

/* As focus_keeps, where there is a pattern. */
bool focus_judge(struct focus *focus, struct locations *locations, uint64_t stack);

/* Takes an id of the record that was read last. Want of memory fails the locations. */
static inline bool focus_keeps(struct focus *focus, struct locations *locations, uint64_t stack)
{
    return !focus->terms.count || focus_judge(focus, locations, stack);
}
