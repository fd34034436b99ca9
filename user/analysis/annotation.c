#include "analysis/annotation.h"

#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"

enum table {
    TABLE_FUNCTIONS,
    TABLE_LINES,
    TABLE_INLINED_LINES,
    TABLE_SPOTS,
};

struct counting {
    struct annotation *annotation;
    struct locations *locations;
    const char *label;
    bool *is_wanted;  /* by the locations' frames */
    struct map rows;  /* by a hash that starts with the enum table: an index, plus one */
    struct map calls; /* by a hash of the spot and the callee: the value */
    bool failed;

    /* Of the entry in hand. */
    size_t entry;
    struct profile_amount amount;
};

uint32_t annotation_number_stack(void *locations, uint64_t stack)
{
    return locations_path(locations, stack);
}

void annotation_deinit(struct annotation *annotation)
{
    array_for_each(function, &annotation->functions) {
        array_free(&function->lines.heaviest_first);
        array_free(&function->inlined_lines.heaviest_first);
        array_free(&function->spots);
    }
    array_free(&annotation->functions);
}

static void counting_deinit(struct counting *counting)
{
    free(counting->is_wanted);
    map_deinit(&counting->rows);
    map_deinit(&counting->calls);
}

/* How much of a symbol's name is its author's. Compilers add to it for each copy that they make. */
static size_t written_length(const char *name, enum trace_frame_kind kind)
{
    static const char *const marks[] = {".cold",      ".isra.", ".constprop.",   ".part.",
                                        ".lto_priv.", ".llvm.", ".specialized.", ".localalias",
                                        ".__uniq.",   ".abi0"};
    size_t length = strlen(name);
    for (size_t i = 0; kind <= TRACE_FRAME_KERNEL && i < COUNT_OF(marks); i++) {
        size_t size = strlen(marks[i]);
        const char *mark = strstr(name, marks[i]);
        if (mark && mark != name && (marks[i][size - 1] == '.' || strchr(".", mark[size])))
            length = MIN(length, (size_t)(mark - name));
    }
    return length;
}

static bool has_label(const struct locations *locations, const struct location *location,
                      const struct location_frame *frame, const char *label)
{
    const char *name = locations_text(locations, frame->name);
    size_t length = written_length(name, location->kind);
    if (strncmp(label, name, length) != 0)
        return false;
    /* A part that is named in full is wanted alone. */
    const char *rest = label + (strncmp(label, name, strlen(name)) == 0 ? strlen(name) : length);
    return strcmp(rest, trace_kind_suffix(location->kind)) == 0 ||
           (frame->inlined && strcmp(rest, "_[i]") == 0);
}

/* Debug info may since have named what the user knows by its address. */
static bool has_address(const struct locations *locations, const struct location *location,
                        const char *label)
{
    const char *module = locations_text(locations, locations->modules.items[location->module].name);
    char end[24];
    snprintf(end, sizeof(end), "+0x%" PRIx64, location->function);
    return location->kind == TRACE_FRAME_NATIVE && strncmp(label, module, strlen(module)) == 0 &&
           strcasecmp(label + strlen(module), end) == 0;
}

static void mark_wanted(struct counting *counting)
{
    const struct locations *locations = counting->locations;
    counting->is_wanted = calloc(locations->frames.count, sizeof(bool));
    counting->failed = !counting->is_wanted;
    for (size_t at = 1; at < locations->all.count && !counting->failed; at++) {
        const struct location *location = &locations->all.items[at];
        for (uint32_t i = location->first; i < location->first + location->count; i++)
            counting->is_wanted[i] =
                has_label(locations, location, &locations->frames.items[i], counting->label) ||
                (i == location->first && has_address(locations, location, counting->label));
    }
}

static uint64_t key_of(enum table table, size_t function, uint64_t first, uint64_t second)
{
    uint64_t identity[] = {table, function, first, second};
    return names_hash(identity, sizeof(identity));
}

/* Returns false if the weight has this entry already. */
static bool add(const struct counting *counting, struct annotation_weight *weight, bool is_self)
{
    weight->self += is_self ? counting->amount.value : 0;
    if (weight->counted == counting->entry + 1)
        return false;
    weight->counted = counting->entry + 1;
    weight->total += counting->amount.value;
    weight->samples += counting->amount.samples;
    return true;
}

static void add_line(struct counting *counting, enum table table, uint32_t function,
                     struct annotation_line line, bool is_self)
{
    struct annotated *annotated = &counting->annotation->functions.items[function];
    struct annotation_lines *lines =
        table == TABLE_LINES ? &annotated->lines : &annotated->inlined_lines;
    uint32_t at =
        INTERN(counting->failed, &counting->rows, key_of(table, function, line.file, line.line),
               &lines->heaviest_first, line);
    if (!counting->failed)
        add(counting, &lines->heaviest_first.items[at].weight, is_self);
}

static void add_spot(struct counting *counting, uint32_t function, struct annotation_spot fresh,
                     size_t callee, bool is_self)
{
    struct annotated *annotated = &counting->annotation->functions.items[function];
    uint64_t key = key_of(TABLE_SPOTS, function, fresh.location, 0);
    uint32_t at = INTERN(counting->failed, &counting->rows, key, &annotated->spots, fresh);
    if (counting->failed)
        return;
    struct annotation_spot *spot = &annotated->spots.items[at];
    spot->depth = MIN(spot->depth, fresh.depth);
    if (!add(counting, &spot->weight, is_self) || !callee)
        return;
    key = key_of(TABLE_SPOTS, function, fresh.location, callee);
    uint64_t value = map_get(&counting->calls, key) + counting->amount.value;
    counting->failed |= map_put(&counting->calls, key, value) != 0;
    if (value > spot->callee_value) {
        spot->callee = callee;
        spot->callee_value = value;
    }
}

/* Static functions of two files can share a name and a first line, or have no lines at all. */
static uint32_t function_of(struct counting *counting, const struct location *location,
                            const struct location_frame *frame)
{
    struct annotated fresh = {.name = frame->name,
                              .module = location->module,
                              .kind = location->kind,
                              .start_line = location->kind == TRACE_FRAME_INTERPRETED
                                                ? (uint32_t)location->function
                                                : frame->start_line};
    uint64_t key = key_of(TABLE_FUNCTIONS, 0, fresh.module, fresh.start_line);
    uint32_t index =
        INTERN(counting->failed, &counting->rows, key, &counting->annotation->functions, fresh);
    const char *name = locations_text(counting->locations, frame->name);
    if (counting->failed || location->kind != TRACE_FRAME_NATIVE || frame->inlined ||
        frame->is_unnamed || name[written_length(name, location->kind)])
        return index;
    struct annotated *first = &counting->annotation->functions.items[index];
    if (!first->symbol) {
        first->symbol = location->function;
        first->file = frame->file;
    }
    if (first->symbol == location->function || (frame->file && first->file == frame->file))
        return index;
    key =
        key_of(TABLE_FUNCTIONS, frame->file ?: location->function, fresh.module, fresh.start_line);
    return INTERN(counting->failed, &counting->rows, key, &counting->annotation->functions, fresh);
}

static void add_frame(struct counting *counting, uint32_t index, uint32_t depth, size_t callee,
                      bool is_self)
{
    const struct location *location = &counting->locations->all.items[index];
    const struct location_frame *frames = &counting->locations->frames.items[location->first];
    const struct location_frame *frame = &frames[depth];
    const struct location_frame *innermost = &frames[location->count - 1];
    uint32_t function = function_of(counting, location, frame);
    if (counting->failed)
        return;
    add(counting, &counting->annotation->functions.items[function].weight, is_self);
    add_line(counting, TABLE_LINES, function,
             (struct annotation_line){frame->file, frame->line, frame->name, index, {0}}, is_self);
    if (!counting->is_wanted[location->first + location->count - 1])
        add_line(
            counting, TABLE_INLINED_LINES, function,
            (struct annotation_line){innermost->file, innermost->line, innermost->name, index, {0}},
            is_self);
    if (location->kind != TRACE_FRAME_INTERPRETED && location->kind != TRACE_FRAME_ASYNC)
        add_spot(counting, function,
                 (struct annotation_spot){
                     index, depth, location->function, location->address, 0, 0, {0}},
                 callee, is_self);
}

static void add_path(struct counting *counting, uint32_t path, bool is_self)
{
    const struct locations *locations = counting->locations;
    size_t callee = 0;
    for (; path; path = locations->paths.items[path].parent) {
        uint32_t index = locations->paths.items[path].location;
        const struct location *location = &locations->all.items[index];
        for (uint32_t depth = location->count; depth-- > 0;) {
            if (!counting->is_wanted[location->first + depth])
                continue;
            add_frame(counting, index, depth, callee, is_self);
            is_self = false;
        }
        is_self = false;
        callee = locations->frames.items[location->first].label;
    }
}

/* Time spent waiting for a CPU is under a frame of its own, which is in no module. */
static bool ends_in_its_stack(const struct profile *profile, const struct profile_entry *entry)
{
    const struct profile_function *leaf =
        &profile->functions.items[profile->nodes.items[entry->node].function];
    return leaf->kind != TRACE_FRAME_KERNEL || leaf->module;
}

static int compare_functions(const void *left, const void *right)
{
    const struct annotated *a = left;
    const struct annotated *b = right;
    return COMPARE(b->weight.total, a->weight.total) ?: COMPARE(a->start_line, b->start_line);
}

static int compare_lines(const void *left, const void *right)
{
    const struct annotation_line *a = left;
    const struct annotation_line *b = right;
    return COMPARE(b->weight.total, a->weight.total) ?: COMPARE(a->line, b->line);
}

static int compare_spots(const void *left, const void *right)
{
    const struct annotation_spot *a = left;
    const struct annotation_spot *b = right;
    return COMPARE(a->function, b->function) ?: COMPARE(a->address, b->address);
}

static void finish(struct annotated *function, struct locations *locations, const char *label)
{
    const char *name = locations_text(locations, function->name);
    AUTO_FREE char *written = strndup(name, written_length(name, function->kind));
    if (written && strncmp(label, name, strlen(name)) != 0)
        function->name = locations_intern(locations, written);
    /* Any instruction may be interrupted now and then. */
    array_for_each(spot, &function->spots)
        spot->callee = spot->callee_value > spot->weight.self ? spot->callee : 0;
    array_sort(&function->lines.heaviest_first, compare_lines);
    array_sort(&function->inlined_lines.heaviest_first, compare_lines);
    array_sort(&function->spots, compare_spots);
}

int annotation_init(struct annotation *annotation, const struct profile *profile,
                    struct locations *locations, const char *label)
{
    CLEANUP(counting_deinit)
    struct counting counting = {.annotation = annotation, .locations = locations, .label = label};
    mark_wanted(&counting);
    for (; counting.entry < profile->entries.count && !counting.failed; counting.entry++) {
        const struct profile_entry *entry = &profile->entries.items[counting.entry];
        counting.amount = (struct profile_amount){0};
        profile_add_amount(profile, entry, &counting.amount);
        if (counting.amount.value)
            add_path(&counting, entry->line, ends_in_its_stack(profile, entry));
    }
    array_for_each(function, &annotation->functions)
        finish(function, locations, label);
    array_sort(&annotation->functions, compare_functions);
    return counting.failed || locations->failed ? -ENOMEM : 0;
}
