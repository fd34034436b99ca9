#include "analysis/matching.h"

#include <errno.h>

#include "analysis/ranking.h"
#include "base/cleanup.h"

/*
 * A name that only one side has is new, or gone, if the other side's unnamed frames come to less
 * than this part of its share. So a stray sample in a stub does not cost a function its name.
 */
#define LEAST_TO_HIDE 0.1
/* A lighter function of a second module does not make a label say that there is one. */
#define LEAST_TO_MENTION 0.01
#define MAX_PATH_PARTS 16
#define DIGITS "0123456789"
#define HEX_DIGITS "0123456789abcdef"

/* The keys of the groups that are not one module on each side. Others are hashes. */
enum {
    GROUP_NONE, /* frames that always have names */
    GROUP_KERNEL,
    GROUP_GENERATED,
    GROUP_UNPAIRED, /* files that the other side has under another name, or not at all */
};

/* The files of one name. Each pair is before and after. */
struct module_pair {
    bool is_seen[2];
    uint64_t build[2]; /* a hash of the id; 0 if there is none, or there are several */
    bool is_generated;
};

/* Code in which a function of one side is to be found on the other. */
struct group {
    bool is_one_build;      /* with the same symbols, as far as both sides' frames show */
    double unnamed_self[2]; /* shares: of all the unnamed frames, and of the widest with callees */
    double unnamed_total[2];
    uint32_t joined; /* the function for what cannot be matched; 0 if there is none yet */
    const char *heaviest_module[2]; /* of what was joined */
    double heaviest[2];
    bool has_more_modules;
};

/* A function of one side. */
struct candidate {
    const char *label;
    const char *module;
    const char *source; /* "" unless the module is a source file */
    enum trace_frame_kind kind;
    const char *address; /* the end of the label, if it has no name */
    uint32_t group;
    double self; /* shares of its side */
    double total;
};

struct matcher {
    struct matching *matching;
    const struct side *sides;
    struct candidate *candidates[2];
    ARRAY(struct module_pair) modules;
    ARRAY(struct group) groups;
    struct map module_index;
    struct map group_index;
    struct map function_index;
    struct map text_index;
    struct map builds[2]; /* a set, as are `names` and `restripped` */
    struct map names[2];
    struct map path_ends[2]; /* a set: every end of the path of every source file */
    struct map homonyms;     /* a set: the labels that one side has in several source files */
    struct map restripped;   /* builds of which one side has symbols that the other lacks */
    struct buffer name;
    bool failed;
};

static void matcher_deinit(struct matcher *matcher)
{
    for (size_t side = 0; side < 2; side++) {
        free(matcher->candidates[side]);
        map_deinit(&matcher->builds[side]);
        map_deinit(&matcher->names[side]);
        map_deinit(&matcher->path_ends[side]);
    }
    array_free(&matcher->modules);
    array_free(&matcher->groups);
    map_deinit(&matcher->module_index);
    map_deinit(&matcher->group_index);
    map_deinit(&matcher->function_index);
    map_deinit(&matcher->text_index);
    map_deinit(&matcher->restripped);
    map_deinit(&matcher->homonyms);
    buffer_deinit(&matcher->name);
}

static uint64_t hash_of(const char *text)
{
    return names_hash(text, strlen(text));
}

static uint64_t hash_of_pair(uint64_t first, uint64_t second)
{
    uint64_t both[] = {first, second};
    return names_hash(both, sizeof(both));
}

/* The `+0x41f0` of a label that trace_frame_name gave a frame with no name; else NULL. */
static const char *address_in(const char *label, const char *module)
{
    const char *start = *module ? module : "[unknown]";
    size_t length = strlen(start);
    if (strncmp(label, start, length) != 0 || strncmp(label + length, "+0x", 3) != 0)
        return NULL;
    return label + length;
}

/* How long `start` and the characters of `run` that follow it are, if the text begins so. */
static size_t numbered_length(const char *text, const char *start, const char *run)
{
    size_t length = strlen(start);
    size_t more = strncmp(text, start, length) == 0 ? strspn(text + length, run) : 0;
    return more ? length + more : 0;
}

/* Compilers name their copies of a function `parse.isra.0`, or `parse() [clone .isra.0]`. */
static size_t clone_suffix_length(const char *text)
{
    static const char *const suffixes[] = {".constprop.", ".isra.", ".part.",
                                           ".lto_priv.",  ".llvm.", ".__uniq."};
    size_t opening = strncmp(text, " [clone ", 8) == 0 ? 8 : 0;
    for (size_t i = 0; text[opening] == '.' && i < COUNT_OF(suffixes); i++) {
        size_t length = numbered_length(text + opening, suffixes[i], DIGITS);
        if (length && (!opening || text[opening + length] == ']'))
            return opening + length + (opening != 0);
    }
    return 0;
}

/*
 * A runtime may name a class that it made after a count and an address: `A$$Lambda$14/0x7f3a0c00`.
 */
static size_t run_suffix_length(const char *label, const char *text)
{
    if (text - label >= 8 && strncmp(text - 8, "$$Lambda$", 9) == 0)
        return numbered_length(text, "$", DIGITS);
    return MAX(numbered_length(text, "/0x", HEX_DIGITS), numbered_length(text, ".0x", HEX_DIGITS));
}

/* The label without what differs from one build or run to the next. Valid until the next call. */
static const char *lasting_name(struct matcher *matcher, const struct candidate *candidate)
{
    matcher->name.size = 0;
    for (const char *at = candidate->label; *at;) {
        size_t skipped = candidate->kind == TRACE_FRAME_JIT
                             ? run_suffix_length(candidate->label, at)
                             : clone_suffix_length(at);
        if (!skipped)
            buffer_put(&matcher->name, at, 1);
        at += MAX(skipped, 1);
    }
    return buffer_text(&matcher->name);
}

/* NULL after a failure. */
static struct module_pair *module_named(struct matcher *matcher, const char *name)
{
    uint64_t key = hash_of(name);
    uint32_t index =
        INTERN(matcher->failed, &matcher->module_index, key, &matcher->modules,
               (struct module_pair){.is_generated = !*name || !strcmp(name, "[anon]")});
    return matcher->failed ? NULL : &matcher->modules.items[index];
}

static uint64_t build_of(const struct locations *locations, const struct location_module *module)
{
    return module->build_id ? hash_of(locations_text(locations, module->build_id)) : 0;
}

static void list_modules(struct matcher *matcher, size_t side)
{
    const struct locations *locations = &matcher->sides[side].stream->locations;
    array_for_each(module, &locations->modules) {
        struct module_pair *pair = module_named(matcher, locations_text(locations, module->name));
        if (!pair)
            return;
        uint64_t build = build_of(locations, module);
        pair->build[side] = !pair->is_seen[side] || pair->build[side] == build ? build : 0;
        pair->is_seen[side] = true;
        if (build)
            matcher->failed |= map_put(&matcher->builds[side], build, 1) != 0;
    }
}

/* A build id survives stripping, so it alone does not say that two sides have the same names. */
static void find_restripped(struct matcher *matcher)
{
    CLEANUP(map_deinit)
    struct map before = {0}; /* by build and function: 1 + whether it is named */
    for (size_t side = 0; side < 2; side++) {
        const struct locations *locations = &matcher->sides[side].stream->locations;
        array_for_each(location, &locations->all) {
            const struct location_module *module = &locations->modules.items[location->module];
            const char *label =
                locations_text(locations, locations->frames.items[location->first].label);
            uint64_t build = build_of(locations, module);
            uint64_t key = hash_of_pair(build, location->function);
            uint64_t state = address_in(label, locations_text(locations, module->name)) ? 1 : 2;
            if (side == 0)
                matcher->failed |= map_put(&before, key, state) != 0;
            else if (map_get(&before, key) && map_get(&before, key) != state)
                matcher->failed |= map_put(&matcher->restripped, build, 1) != 0;
        }
    }
}

static void list_candidates(struct matcher *matcher, size_t side)
{
    const struct profile *profile = &matcher->sides[side].profile;
    CLEANUP(ranking_deinit) struct ranking ranking = {0};
    matcher->candidates[side] = calloc(profile->functions.count, sizeof(struct candidate));
    if (!matcher->candidates[side] || ranking_init(&ranking, profile)) {
        matcher->failed = true;
        return;
    }
    double whole = (double)profile->measure.total;
    array_for_each(ranked, &ranking.functions) {
        const struct profile_function *function = &profile->functions.items[ranked->function];
        struct candidate *candidate = &matcher->candidates[side][ranked->function];
        *candidate = (struct candidate){.label = profile_text(profile, function->label),
                                        .module = profile_text(profile, function->module),
                                        .source = profile_text(profile, function->source),
                                        .kind = function->kind,
                                        .self = (double)ranked->self / whole,
                                        .total = (double)ranked->total / whole};
        candidate->address = address_in(candidate->label, candidate->module);
        struct module_pair *pair = module_named(matcher, candidate->module);
        if (!pair)
            return;
        pair->is_generated |= function->kind == TRACE_FRAME_JIT;
        if (!candidate->address)
            matcher->failed |=
                map_put(&matcher->names[side], hash_of(lasting_name(matcher, candidate)), 1) != 0;
    }
}

static void list_sources(struct matcher *matcher, size_t side)
{
    const struct profile *profile = &matcher->sides[side].profile;
    CLEANUP(map_deinit) struct map labels = {0};
    array_for_each(function, &profile->functions) {
        if (!function->source)
            continue;
        uint64_t label = hash_of(profile_text(profile, function->label));
        struct map *set = map_get(&labels, label) ? &matcher->homonyms : &labels;
        matcher->failed |= map_put(set, label, 1) != 0;
        for (size_t parts = 1; parts <= MAX_PATH_PARTS; parts++) {
            const char *end = names_path_end(profile_text(profile, function->source), parts);
            matcher->failed |= map_put(&matcher->path_ends[side], hash_of(end), 1) != 0;
        }
    }
}

/*
 * What tells a function from others of its name: as much of its file's path as the other side has
 * too. So the two sides may be in different folders, and a script may have another name.
 */
static const char *shared_source(const struct matcher *matcher, size_t side,
                                 const struct candidate *candidate)
{
    if (!map_get(&matcher->homonyms, hash_of(candidate->label)))
        return "";
    size_t parts = 0;
    while (parts < MAX_PATH_PARTS && map_get(&matcher->path_ends[!side],
                                             hash_of(names_path_end(candidate->source, parts + 1))))
        parts++;
    return names_path_end(candidate->source, parts);
}

/* Returns its key. `build` is set if both sides have that one. */
static uint64_t find_group(const struct matcher *matcher, size_t side,
                           const struct candidate *candidate, const struct module_pair *pair,
                           uint64_t *build)
{
    bool is_code = candidate->kind == TRACE_FRAME_NATIVE || candidate->kind == TRACE_FRAME_JIT ||
                   candidate->kind == TRACE_FRAME_KERNEL;
    /* Frames of interpreters and tasks, and states such as `[waiting for a CPU]`. */
    if (!candidate->address && (!is_code || *candidate->label == '['))
        return GROUP_NONE;
    if (candidate->kind == TRACE_FRAME_KERNEL)
        return GROUP_KERNEL;
    if (pair->is_generated)
        return GROUP_GENERATED;
    if (pair->is_seen[!side] && (!pair->build[side] || pair->build[0] != pair->build[1]))
        return hash_of(candidate->module);
    if (!map_get(&matcher->builds[!side], pair->build[side]))
        return GROUP_UNPAIRED;
    *build = pair->build[side];
    return *build;
}

static void put_in_group(struct matcher *matcher, size_t side, struct candidate *candidate)
{
    const struct module_pair *pair = module_named(matcher, candidate->module);
    if (!pair)
        return;
    uint64_t build = 0;
    uint64_t key = find_group(matcher, side, candidate, pair, &build);
    candidate->group =
        INTERN(matcher->failed, &matcher->group_index, key, &matcher->groups,
               (struct group){.is_one_build = build && !map_get(&matcher->restripped, build)});
    if (matcher->failed || !candidate->address)
        return;
    struct group *group = &matcher->groups.items[candidate->group];
    group->unnamed_self[side] += candidate->self;
    group->unnamed_total[side] = MAX(group->unnamed_total[side], candidate->total);
}

static bool can_be_matched(struct matcher *matcher, size_t side, const struct candidate *candidate)
{
    const struct group *group = &matcher->groups.items[candidate->group];
    /* Where only one side has unnamed frames, the other may have names for them. */
    if (group->is_one_build && group->unnamed_total[0] > 0 && group->unnamed_total[1] > 0)
        return true;
    if (candidate->address)
        return false;
    double self = group->unnamed_self[!side];
    double total = MAX(group->unnamed_total[!side], self);
    return total == 0 || total < LEAST_TO_HIDE * candidate->total ||
           self < LEAST_TO_HIDE * candidate->self ||
           map_get(&matcher->names[!side], hash_of(lasting_name(matcher, candidate)));
}

static size_t keep_text(struct matcher *matcher, const char *text)
{
    return names_intern(&matcher->matching->text, &matcher->text_index, text);
}

static uint32_t match(struct matcher *matcher, size_t side, const struct candidate *candidate)
{
    const char *label = candidate->address ? candidate->label : lasting_name(matcher, candidate);
    uint64_t key =
        candidate->address
            ? hash_of_pair(candidate->group, hash_of(candidate->address))
            : hash_of_pair(hash_of(label), hash_of(shared_source(matcher, side, candidate)));
    struct matched_function function = {.label = keep_text(matcher, label),
                                        .kind = candidate->kind};
    function.module = keep_text(matcher, candidate->module);
    return INTERN(matcher->failed, &matcher->function_index, key, &matcher->matching->functions,
                  function);
}

static uint32_t join(struct matcher *matcher, size_t side, const struct candidate *candidate)
{
    struct group *group = &matcher->groups.items[candidate->group];
    const char *module = *candidate->module ? candidate->module : "[unknown]";
    const char *earlier = group->heaviest_module[side];
    group->has_more_modules |= earlier && strcmp(earlier, module) != 0 &&
                               MIN(candidate->self, group->heaviest[side]) >= LEAST_TO_MENTION;
    if (!earlier || candidate->self > group->heaviest[side]) {
        group->heaviest_module[side] = module;
        group->heaviest[side] = candidate->self;
    }
    if (group->joined)
        return group->joined;
    struct matched_function function = {.kind = candidate->kind, .is_joined = true};
    matcher->failed |= array_push(&matcher->matching->functions, function) != 0;
    group->joined = (uint32_t)matcher->matching->functions.count - 1;
    return group->joined;
}

static void name_joined(struct matcher *matcher, const struct group *group)
{
    const char *const *modules = group->heaviest_module;
    const char *latest = modules[1] ? modules[1] : modules[0];
    matcher->name.size = 0;
    buffer_put_text(&matcher->name, "[unmatched in ");
    if (modules[0] && strcmp(modules[0], latest) != 0)
        buffer_printf(&matcher->name, "%s, ", modules[0]);
    buffer_printf(&matcher->name, "%s%s]", latest, group->has_more_modules ? " and others" : "");
    struct matched_function *function = &matcher->matching->functions.items[group->joined];
    function->label = keep_text(matcher, buffer_text(&matcher->name));
    function->module = keep_text(matcher, latest);
}

static void match_side(struct matcher *matcher, size_t side)
{
    size_t count = matcher->sides[side].profile.functions.count;
    uint32_t *function_of = calloc(count, sizeof(*function_of));
    matcher->matching->function_of[side] = function_of;
    matcher->failed |= !function_of;
    for (size_t i = 1; i < count && !matcher->failed; i++) {
        const struct candidate *candidate = &matcher->candidates[side][i];
        if (can_be_matched(matcher, side, candidate))
            function_of[i] = match(matcher, side, candidate);
        else
            function_of[i] = join(matcher, side, candidate);
    }
}

int matching_init(struct matching *matching, const struct side sides[2])
{
    *matching = (struct matching){0};
    CLEANUP(matcher_deinit) struct matcher matcher = {.matching = matching, .sides = sides};
    keep_text(&matcher, "");
    if (array_push(&matching->functions, (struct matched_function){0}))
        return -ENOMEM;
    for (size_t side = 0; side < 2; side++) {
        list_modules(&matcher, side);
        list_candidates(&matcher, side);
        list_sources(&matcher, side);
    }
    find_restripped(&matcher);
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 1; i < sides[side].profile.functions.count && !matcher.failed; i++)
            put_in_group(&matcher, side, &matcher.candidates[side][i]);
    /* A function keeps the module that it is first seen in, and the later one matters more. */
    match_side(&matcher, 1);
    match_side(&matcher, 0);
    if (matcher.failed)
        return -ENOMEM;
    array_for_each(group, &matcher.groups)
        if (group->joined)
            name_joined(&matcher, group);
    return matching->text.failed || matcher.name.failed ? -ENOMEM : 0;
}

void matching_deinit(struct matching *matching)
{
    buffer_deinit(&matching->text);
    array_free(&matching->functions);
    for (size_t side = 0; side < 2; side++)
        free(TAKE(matching->function_of[side]));
}
