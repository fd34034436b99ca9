#include "analysis/focus.h"

#include <errno.h>

enum finding {
    JUDGED = 1,
    FOCUSED = 2,
    IGNORED = 4,
};

/* As a pattern, `operator||` would match every name, and `operator()` every operator. */
static bool ends_in_operator(const char *text)
{
    const char *word = strstr(text, "operator");
    const char *signs = word ? word + strlen("operator") : "";
    return *signs && !strchr(text, '\\') && !signs[strspn(signs, "()[]|+*^-&<>=!~/%,")] &&
           !memchr(text, '|', (size_t)(word - text)) && *text != '^' && *text != '(';
}

/* Some names, pasted from a report, are no valid pattern: `http.(*conn).serve`, `int[]`. */
static bool looks_like_a_name(const char *text)
{
    return strstr(text, "(*") || strstr(text, "[]") || strstr(text, "operator");
}

static int compile(const char *option, const char *text, struct pattern **pattern,
                   struct error *error)
{
    if (!*text)
        return error_set(error, -EINVAL, "%s takes a regular expression, and this one is empty",
                         option);
    if (ends_in_operator(text))
        return 0;
    struct error cause;
    int status = pattern_create(text, false, pattern, &cause);
    if (status == 0 || (status == -EINVAL && looks_like_a_name(text)))
        return 0;
    return error_set(error, status, "%s takes a regular expression, and '%.60s' is none: %.100s%s",
                     option, text, cause.text,
                     *text == '*' ? "; part of a name needs no * before it" : "");
}

int focus_check(const char *option, const char *text, struct error *error)
{
    struct pattern *pattern = NULL;
    int status = compile(option, text, &pattern, error);
    pattern_destroy(pattern);
    return status;
}

static int add_terms(struct focus *focus, const char *option, const struct filter_names *texts,
                     enum finding finding, struct error *error)
{
    array_for_each(text, &texts->names) {
        if (array_push(&focus->terms, (struct focus_term){*text, NULL, finding}))
            return error_system(error, -ENOMEM, "read the trace");
        int status =
            compile(option, *text, &focus->terms.items[focus->terms.count - 1].pattern, error);
        if (status)
            return status;
    }
    return 0;
}

int focus_init(struct focus *focus, const struct profile_filter *filter, struct error *error)
{
    *focus = (struct focus){.needs_match = filter->focus.names.count};
    int status = add_terms(focus, "--focus", &filter->focus, FOCUSED, error);
    if (status)
        return status;
    return add_terms(focus, "--ignore", &filter->ignore, IGNORED, error);
}

void focus_deinit(struct focus *focus)
{
    array_for_each(term, &focus->terms)
        pattern_destroy(term->pattern);
    array_free(&focus->terms);
    array_free(&focus->by_stack);
    map_deinit(&focus->by_label);
}

/* The text also stands for itself, so that `vfs_read_[k]` and `xz+0x41f0` need no escapes. */
static bool term_matches(struct focus *focus, const struct focus_term *term, const char *name,
                         const char *label)
{
    /* Only a text that spells a suffix out sees it, or `k` would match every kernel frame. */
    bool has_suffix = strstr(term->text, "_[") || strstr(term->text, "_\\[");
    if (strstr(has_suffix ? label : name, term->text))
        return true;
    int found = term->pattern ? pattern_matches(term->pattern, name) : 0;
    if (found == 0 && term->pattern && has_suffix)
        found = pattern_matches(term->pattern, label);
    if (found < 0)
        focus->refused = term->text;
    return found > 0;
}

static uint32_t judge_frame(struct focus *focus, struct locations *locations,
                            const struct location_frame *frame)
{
    uint32_t findings = (uint32_t)map_get(&focus->by_label, frame->label);
    if (findings)
        return findings;
    findings = JUDGED;
    array_for_each(term, &focus->terms)
        if (term_matches(focus, term, locations_text(locations, frame->name),
                         locations_text(locations, frame->label)))
            findings |= term->finding;
    locations->failed |= map_put(&focus->by_label, frame->label, findings) != 0;
    return findings;
}

static void judge_stack(struct focus *focus, struct locations *locations, uint64_t stack)
{
    uint32_t *known = focus->by_stack.items;
    uint32_t pending[TRACE_MAX_DEPTH];
    for (size_t count = locations_unknown(locations, stack, known, pending); count-- > 0;) {
        uint32_t index = locations_of_leaf(locations, pending[count]);
        const struct location *location = &locations->all.items[index];
        uint32_t findings = JUDGED | known[locations_callers(locations, pending[count])];
        for (uint32_t i = 0; i < location->count && !locations->failed; i++)
            findings |=
                judge_frame(focus, locations, &locations->frames.items[location->first + i]);
        known[pending[count]] = findings;
    }
}

bool focus_judge(struct focus *focus, struct locations *locations, uint64_t stack)
{
    const struct trace_definitions *definitions = locations->definitions;
    if (focus->generation != definitions->generation)
        focus->by_stack.count = 0;
    focus->generation = definitions->generation;
    locations->failed |= ZERO_EXTEND(&focus->by_stack, definitions->stacks.count) != 0;
    if (locations->failed)
        return false;
    if (!focus->by_stack.items[stack])
        judge_stack(focus, locations, stack);
    uint32_t findings = focus->by_stack.items[stack];
    return !(findings & IGNORED) && (!focus->needs_match || findings & FOCUSED);
}
