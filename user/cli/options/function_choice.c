#include "cli/options/function_choice.h"

#include <errno.h>

#include "analysis/ranking.h"
#include "base/cleanup.h"
#include "base/text.h"

#define MAX_SUGGESTIONS 4
#define MAX_SHOWN_WIDTH 60

enum match {
    MATCH_NONE,
    MATCH_PART,
    MATCH_LAST_PART,
    MATCH_WITHOUT_SUFFIX,
    MATCH_EXACT,
};

static size_t length_without_suffix(const char *label)
{
    size_t length = strlen(label);
    bool has_suffix =
        length > 4 && label[length - 1] == ']' && strncmp(label + length - 4, "_[", 2) == 0;
    return has_suffix ? length - 4 : length;
}

static enum match match_of(const char *label, const char *name)
{
    if (strcmp(label, name) == 0)
        return MATCH_EXACT;
    size_t whole = length_without_suffix(label);
    size_t wanted = strlen(name);
    bool ends_in_it = wanted <= whole && strncmp(label + whole - wanted, name, wanted) == 0;
    if (ends_in_it && wanted == whole)
        return MATCH_WITHOUT_SUFFIX;
    if (ends_in_it && strchr(".:#", label[whole - wanted - 1]))
        return MATCH_LAST_PART;
    return strstr(label, name) ? MATCH_PART : MATCH_NONE;
}

static bool is_inlined_copy(const char *label, const char *of)
{
    size_t length = strlen(of);
    return strncmp(label, of, length) == 0 && strcmp(label + length, "_[i]") == 0;
}

struct candidates {
    ARRAY(size_t) labels; /* heaviest first */
    enum match match;
};

static void candidates_deinit(struct candidates *candidates)
{
    array_free(&candidates->labels);
}

static int find_candidates(const struct profile *profile, const struct ranking *ranking,
                           const char *name, struct candidates *best)
{
    best->match = MATCH_PART;
    array_for_each(row, &ranking->functions) {
        size_t label = profile->functions.items[row->function].label;
        enum match match = row->total ? match_of(profile_text(profile, label), name) : MATCH_NONE;
        if (match < best->match)
            continue;
        if (match > best->match)
            best->labels.count = 0;
        best->match = match;
        if (array_push(&best->labels, label))
            return -ENOMEM;
    }
    return 0;
}

static int explain_several(const struct profile *profile, const struct terminal *terminal,
                           const char *name, const struct candidates *best, struct error *error)
{
    CLEANUP(buffer_deinit) struct buffer list = {0};
    for (size_t i = 0; i < MIN(best->labels.count, MAX_SUGGESTIONS); i++) {
        buffer_put_text(&list, i ? ", " : "");
        terminal_put_fitted(terminal, &list, profile_text(profile, best->labels.items[i]),
                            MAX_SHOWN_WIDTH, false);
    }
    return error_set(error, -EINVAL, "%zu functions match '%s'; name one, such as %s",
                     best->labels.count, name, buffer_text(&list));
}

/* Returns false if the candidates are more than a function and its inlined copy. */
static bool take_only(const struct profile *profile, const struct ranking *ranking,
                      const struct candidates *best, struct function_choice *choice)
{
    size_t first = best->labels.items[0];
    size_t last = best->labels.items[best->labels.count - 1];
    size_t label =
        is_inlined_copy(profile_text(profile, first), profile_text(profile, last)) ? last : first;
    *choice = (struct function_choice){label, label};
    array_for_each(row, &ranking->functions) {
        size_t other = profile->functions.items[row->function].label;
        if (is_inlined_copy(profile_text(profile, other), profile_text(profile, label)))
            choice->inlined_label = other;
    }
    array_for_each(candidate, &best->labels)
        if (*candidate != choice->label && *candidate != choice->inlined_label)
            return false;
    return true;
}

int function_choose(const struct profile *profile, const struct terminal *terminal,
                    const char *name, struct function_choice *choice, struct error *error)
{
    CLEANUP(ranking_deinit) struct ranking ranking = {0};
    CLEANUP(candidates_deinit) struct candidates best = {0};
    if (ranking_init_by(&ranking, profile, RANK_LABELS))
        return error_system(error, -ENOMEM, "rank the functions");
    ranking_sort(&ranking, RANK_BY_TOTAL);
    if (find_candidates(profile, &ranking, name, &best))
        return error_system(error, -ENOMEM, "rank the functions");
    if (best.labels.count == 0)
        return error_set(error, -ENOENT,
                         "no function matches '%s'; `ringside report -n 0` lists them all", name);
    if (!take_only(profile, &ranking, &best, choice))
        return explain_several(profile, terminal, name, &best, error);
    if (best.match < MATCH_WITHOUT_SUFFIX)
        log_notice("no function is named '%s'; this is %s, the only one that %s", name,
                   profile_text(profile, choice->label),
                   best.match == MATCH_PART ? "has it in its name" : "ends in it");
    return 0;
}
