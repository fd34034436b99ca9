/*
 * LLVM's sample profile, as text. A function has a count for each line, by its distance from the
 * function's first line and its discriminator. A line lists the functions that it calls, and a call
 * that was inlined holds the callee's own lines, one step further in:
 *
 *     parse:5200:300            the function, the sum of all within it, and its entries
 *      2: 900
 *      4.1: 300 lex:200 skip:100
 *      7: hash:4000
 *       1: 4000
 *
 * LLVM reads the numbers as how often code ran, and samples say how long it ran. For a line, the
 * one stands in for the other. For a call it cannot, or `main` would be the hottest callee. So the
 * samples in a function's first instructions stand for its entries, and the stacks share those out
 * among its callers.
 */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "export/go_pgo.h"
#include "export/training.h"

/* LLVM rounds as it shares counts out, and takes 1 to mean "ran, but hardly ever". */
#define COUNT_OF_A_SAMPLE 100
#define ENTRY_BYTES 32

enum node_kind {
    NODE_LINE,
    NODE_FUNCTION, /* at the top, or inlined */
    NODE_TARGET,   /* a function that a line calls */
};

/* Has no padding. */
struct node_key {
    size_t name;
    uint32_t parent; /* node 0 is the file */
    uint32_t kind;
    uint32_t line; /* from the parent's start; at the top, the function's own start */
    uint32_t discriminator;
};

/* A parent comes before its children. */
struct node {
    struct node_key key;
    uint64_t count;
    uint64_t entries;     /* of a function at the top */
    uint64_t seen;        /* the count of the stacks that have this target or function */
    bool is_unseen;       /* no stack has it */
    uint32_t callee;      /* of a target */
    uint32_t first_child; /* in `order`, once that is sorted */
    uint32_t child_count;
};

/* Where a location's samples go. It is zeroed if LLVM cannot use it. */
struct spot {
    uint32_t function; /* at the top */
    uint32_t line;     /* or the innermost function, for code that has no line */
    bool is_entry;     /* it is among the function's first instructions */
};

struct tree {
    struct locations *locations;
    ARRAY(struct node) nodes;
    struct map index;
    struct map names;         /* by a symbol's address: the offset of its name, plus one */
    ARRAY(struct spot) spots; /* by location */
    ARRAY(uint32_t) order;
    bool failed;
};

static void tree_deinit(struct tree *tree)
{
    array_free(&tree->nodes);
    array_free(&tree->spots);
    array_free(&tree->order);
    map_deinit(&tree->index);
    map_deinit(&tree->names);
}

#define HOW_TO_BUILD \
    "record a build by clang with -g -fdebug-info-for-profiling, or by rustc with -g"

static const char *refuse(const struct location_module *module, const struct location_frame *frame)
{
    if (go_pgo_owns(module, frame))
        return "is Go; use --format go-pgo";
    if (frame->origin == SOURCE_OTHER_DWARF || frame->origin == SOURCE_EXTRA_TABLE)
        return "was not built by LLVM; " HOW_TO_BUILD;
    if (frame->origin == SOURCE_SPLIT_DWARF)
        return "lacks its .dwo files; put them where the build left them, or record a build "
               "without -gsplit-dwarf";
    if (frame->origin == SOURCE_NONE)
        return "has no debug info; " HOW_TO_BUILD;
    if (!frame->start_line)
        return "has debug info that does not say where functions start; " HOW_TO_BUILD;
    if (frame->is_folded)
        return "is shared by functions that were folded into one; record a build that is linked "
               "without --icf";
    return NULL;
}

static const struct training_compiler compiler = {
    .needs_lines =
        "has no debug info; give the folder of its debug file with --debug-dir, or " HOW_TO_BUILD,
    .needs_build_id = "has no build id; record a build that is linked with -Wl,--build-id",
    .refuse = refuse};

/*
 * LLVM packs three numbers into DWARF's discriminator, and looks lines up by the first. The others
 * mark the copies that unrolling makes, whose samples belong together.
 */
static uint32_t base_discriminator(uint32_t packed)
{
    if (packed & 1)
        return 0;
    uint32_t low = packed >> 1 & 0x1f;
    return packed & 0x40 ? (packed >> 2 & 0xfe0) | low : low;
}

/* The format has no quoting: some names would read as a count, a comment or a context. */
static bool can_be_written(const char *name)
{
    if (!*name || isdigit((unsigned char)*name) || strchr(" #[", *name))
        return false;
    for (const char *colon = name; (colon = strchr(colon, ':')); colon++)
        if (isdigit((unsigned char)colon[1]))
            return false;
    return true;
}

/* The compiler reads the profile before it makes the parts and copies that get these suffixes. */
static size_t name_in_source(struct locations *locations, const char *symbol)
{
    static const char *const suffixes[] = {".llvm.",  ".part.",   ".specialized.",
                                           ".resume", ".destroy", ".cleanup"};
    AUTO_FREE char *name = strdup(symbol);
    locations->failed |= !name;
    for (size_t i = 0; name && i < COUNT_OF(suffixes); i++) {
        for (char *at = name; (at = strstr(at, suffixes[i])); at++) {
            const char *rest = at + strlen(suffixes[i]);
            if (!rest[strspn(rest, "0123456789")]) {
                *at = '\0';
                break;
            }
        }
    }
    return name && can_be_written(name) ? locations_intern_raw(locations, trace_text(name)) : 0;
}

/* 0 if LLVM cannot use the frame. */
static size_t name_of(struct tree *tree, const struct source_frame *frame)
{
    uint64_t key = (uintptr_t)frame->symbol;
    if (frame->origin != SOURCE_LLVM_DWARF || !frame->start_line)
        return 0;
    uint64_t known = map_get(&tree->names, key);
    if (known)
        return known - 1;
    size_t name = name_in_source(tree->locations, frame->symbol);
    tree->failed |= map_put(&tree->names, key, name + 1) != 0;
    return name;
}

static uint32_t node_of(struct tree *tree, struct node_key key, bool is_unseen)
{
    uint64_t hash = names_hash(&key, sizeof(key));
    return INTERN(tree->failed, &tree->index, hash, &tree->nodes,
                  (struct node){.key = key, .is_unseen = is_unseen});
}

/* Of an inlined call that no stack has, only the call itself is added. */
static struct spot add_address(struct tree *tree, struct lines_query query, bool is_unseen)
{
    const struct source_frame *frames = NULL;
    int count = locations_find_lines(tree->locations, &query, &frames);
    tree->failed |= count < 0;
    size_t name = count > 0 ? name_of(tree, frames) : 0;
    if (!name)
        return (struct spot){0};
    struct node_key key = {.name = name, .kind = NODE_FUNCTION, .line = frames->start_line};
    struct spot spot = {.function = node_of(tree, key, is_unseen),
                        .is_entry = query.address - frames->entry < ENTRY_BYTES};
    spot.line = spot.function;
    for (int i = 0; i < count && !tree->nodes.items[spot.line].is_unseen; i++) {
        bool is_last = i + 1 == count;
        key = (struct node_key){.name = is_last ? 0 : name_of(tree, &frames[i + 1]),
                                .parent = spot.line,
                                .kind = is_last ? NODE_LINE : NODE_FUNCTION,
                                .line = (uint16_t)(frames[i].line - frames[i].start_line),
                                .discriminator = base_discriminator(frames[i].discriminator)};
        if (is_last ? !frames[i].line : !key.name)
            break;
        spot.line = node_of(tree, key, is_unseen);
    }
    return spot;
}

static struct spot add_location(struct tree *tree, const struct location *location)
{
    if (refuse(&tree->locations->modules.items[location->module],
               &tree->locations->frames.items[location->first]))
        return (struct spot){0};
    return add_address(tree, locations_query(tree->locations, location), false);
}

/* LLVM guesses the count of a line that is not listed, and knows one with 0 to be cold. */
static int add_unseen_lines(struct tree *tree)
{
    const struct locations *locations = tree->locations;
    CLEANUP(map_deinit) struct map done = {0};
    struct lines_runs runs = {0};
    for (size_t i = 0; i < locations->all.count && !tree->failed; i++) {
        struct location location = locations->all.items[i];
        uint32_t function = tree->spots.items[i].function;
        if (!function || map_get(&done, function))
            continue;
        struct lines_query query = locations_query(locations, &location);
        runs.addresses.count = 0;
        tree->failed |= map_put(&done, function, true) != 0;
        read_limits_note_debug_info(locations->limits, true);
        tree->failed |= lines_list_runs(locations->lines, &query, &runs) != 0;
        read_limits_note_debug_info(locations->limits, false);
        array_for_each(address, &runs.addresses) {
            location.address = *address;
            add_address(tree, locations_query(locations, &location), true);
        }
    }
    array_free(&runs.addresses);
    return tree->failed ? -ENOMEM : 0;
}

static void add_call(struct tree *tree, struct spot caller, struct spot callee, uint64_t count)
{
    if (!caller.line || !callee.function || tree->nodes.items[caller.line].key.kind != NODE_LINE)
        return;
    size_t name = tree->nodes.items[callee.function].key.name;
    uint32_t target = node_of(
        tree, (struct node_key){.name = name, .parent = caller.line, .kind = NODE_TARGET}, false);
    tree->nodes.items[target].callee = callee.function;
    tree->nodes.items[target].seen += count;
}

static int add_paths(struct tree *tree, const struct training *training,
                     const struct profile *profile)
{
    const struct locations *locations = tree->locations;
    AUTO_FREE uint64_t *beneath = calloc(locations->paths.count, sizeof(*beneath));
    if (!beneath)
        return -ENOMEM;
    for (size_t i = locations->paths.count; i-- > 1;) {
        struct location_path path = locations->paths.items[i];
        uint64_t own = measure_share(profile->measure.samples * COUNT_OF_A_SAMPLE,
                                     training->by_path.items[i].weight, profile->measure.total);
        uint64_t whole = own + beneath[i];
        beneath[path.parent] += whole;
        struct spot spot = tree->spots.items[path.location];
        if (!spot.function)
            continue;
        tree->nodes.items[spot.line].count += own;
        tree->nodes.items[spot.function].seen += whole;
        if (spot.is_entry)
            tree->nodes.items[spot.function].entries += own;
        add_call(tree, tree->spots.items[locations->paths.items[path.parent].location], spot,
                 whole);
    }
    return 0;
}

/* A line ran at least as often as it made calls, and whatever a stack shows ran at least once. */
static int add_up(struct tree *tree)
{
    struct node *nodes = tree->nodes.items;
    AUTO_FREE uint64_t *within = calloc(tree->nodes.count, sizeof(*within));
    if (!within)
        return -ENOMEM;
    for (size_t i = tree->nodes.count; i-- > 1;) {
        struct node *node = &nodes[i];
        if (node->key.kind == NODE_TARGET)
            node->count =
                measure_share(nodes[node->callee].entries, node->seen, nodes[node->callee].seen);
        else if (node->key.kind == NODE_LINE)
            node->count = MAX(node->count, within[i]);
        else
            node->count += within[i];
        node->count = MAX(node->count, !node->is_unseen);
        within[node->key.parent] += node->count;
    }
    return 0;
}

static int compare_nodes(const void *left, const void *right, void *context)
{
    const struct tree *tree = context;
    const struct node *a = &tree->nodes.items[*(const uint32_t *)left];
    const struct node *b = &tree->nodes.items[*(const uint32_t *)right];
    if (a->key.parent != b->key.parent)
        return COMPARE(a->key.parent, b->key.parent);
    if (a->key.parent && a->key.line != b->key.line)
        return COMPARE(a->key.line, b->key.line);
    if (a->key.discriminator != b->key.discriminator)
        return COMPARE(a->key.discriminator, b->key.discriminator);
    if (a->count != b->count)
        return COMPARE(b->count, a->count);
    return strcmp(locations_text(tree->locations, a->key.name),
                  locations_text(tree->locations, b->key.name));
}

static int sort_nodes(struct tree *tree)
{
    for (uint32_t i = 1; i < tree->nodes.count; i++)
        if (array_push(&tree->order, i))
            return -ENOMEM;
    if (tree->order.count)
        qsort_r(tree->order.items, tree->order.count, sizeof(uint32_t), compare_nodes, tree);
    for (uint32_t i = (uint32_t)tree->order.count; i-- > 0;) {
        struct node *parent =
            &tree->nodes.items[tree->nodes.items[tree->order.items[i]].key.parent];
        parent->first_child = i;
        parent->child_count++;
    }
    return 0;
}

static struct node *child_of(const struct tree *tree, const struct node *node, uint32_t i)
{
    return &tree->nodes.items[tree->order.items[node->first_child + i]];
}

/* LLVM finds a call through a pointer hot by the sum of its targets, so they add up to the line. */
static void raise_targets(struct tree *tree, const struct node *line)
{
    uint64_t sum = 0, left = line->count;
    for (uint32_t i = 0; i < line->child_count; i++)
        sum += child_of(tree, line, i)->count;
    for (uint32_t i = 0; i < line->child_count; i++) {
        struct node *target = child_of(tree, line, i);
        uint64_t share = measure_share(left, target->count, sum);
        sum -= target->count;
        left -= share;
        target->count = share;
    }
}

static void put_count(const struct tree *tree, const struct node *node, FILE *out)
{
    const char *name = locations_text(tree->locations, node->key.name);
    if (!ferror(out))
        fprintf(out, "%s%s%" PRIu64, name, *name ? ":" : "", node->count);
}

static void put_body(const struct tree *tree, const struct node *function, int depth, FILE *out)
{
    for (uint32_t i = 0; i < function->child_count; i++) {
        const struct node *node = child_of(tree, function, i);
        fprintf(out, "%*s%" PRIu32, depth, "", node->key.line);
        if (node->key.discriminator)
            fprintf(out, ".%" PRIu32, node->key.discriminator);
        fputs(": ", out);
        put_count(tree, node, out);
        for (uint32_t k = 0; node->key.kind == NODE_LINE && k < node->child_count; k++) {
            fputc(' ', out);
            put_count(tree, child_of(tree, node, k), out);
        }
        fputc('\n', out);
        if (node->key.kind == NODE_FUNCTION)
            put_body(tree, node, depth + 1, out);
    }
}

/* LLVM looks a function up by what comes before its first dot, and Rust's older names have many. */
static void warn_of_dots(const struct tree *tree)
{
    for (uint32_t i = 0; i < tree->nodes.items[0].child_count; i++) {
        const struct node *function = child_of(tree, &tree->nodes.items[0], i);
        if (function->count >= COUNT_OF_A_SAMPLE &&
            strstr(locations_text(tree->locations, function->key.name), "..")) {
            log_warning("rustc will not find the profiles of traits' methods under these names; "
                        "give both builds -Csymbol-mangling-version=v0");
            return;
        }
    }
}

/* LLVM knows a function by its name alone. Of several that share one, the hottest gets it. */
static int put_functions(const struct tree *tree, FILE *out)
{
    CLEANUP(map_deinit) struct map written = {0};
    fputs("# Ringside: a sample profile for LLVM\n", out);
    for (uint32_t i = 0; i < tree->nodes.items[0].child_count; i++) {
        const struct node *function = child_of(tree, &tree->nodes.items[0], i);
        if (map_get(&written, function->key.name))
            continue;
        if (map_put(&written, function->key.name, true))
            return -ENOMEM;
        put_count(tree, function, out);
        fprintf(out, ":%" PRIu64 "\n", function->entries);
        put_body(tree, function, 1, out);
    }
    return tree->locations->failed ? -ENOMEM : 0;
}

int export_llvm_sample(struct export_job *job, FILE *out)
{
    CLEANUP(training_deinit) struct training training = {0};
    CLEANUP(tree_deinit) struct tree tree = {.locations = &job->stream->locations};
    int status = training_collect(&training, job, &compiler);
    if (status)
        return status;
    if (array_push(&tree.nodes, (struct node){0}))
        return -ENOMEM;
    array_for_each(location, &tree.locations->all)
        if (array_push(&tree.spots, add_location(&tree, location)))
            return -ENOMEM;
    if (add_paths(&tree, &training, &job->profile) || add_unseen_lines(&tree) || tree.failed ||
        add_up(&tree) || sort_nodes(&tree))
        return -ENOMEM;
    array_for_each(node, &tree.nodes)
        if (node->key.parent && node->key.kind == NODE_LINE)
            raise_targets(&tree, node);
    warn_of_dots(&tree);
    return put_functions(&tree, out);
}
