#include "analysis/locations.h"

#include <errno.h>
#include <inttypes.h>

#include "base/text.h"
#include "runtimes/extra_formats.h"
#include "symbols/table.h"

static int create_lines(struct lines_options options, struct lines **result)
{
    options.formats = runtime_extra_formats;
    return lines_create(&options, result);
}

int locations_init(struct locations *locations, const struct trace_definitions *definitions,
                   const struct lines_options *lines, struct read_limits *limits)
{
    *locations = (struct locations){.definitions = definitions};
    locations_intern(locations, "");
    locations->limits = limits;
    if (lines && create_lines(*lines, &locations->lines))
        return -ENOMEM;
    bool failed = locations->failed ||
                  array_push(&locations->modules, (struct location_module){0}) ||
                  array_push(&locations->frames, (struct location_frame){0}) ||
                  array_push(&locations->all, (struct location){.count = 1}) ||
                  array_push(&locations->paths, (struct location_path){0});
    return failed ? -ENOMEM : 0;
}

void locations_deinit(struct locations *locations)
{
    lines_destroy(locations->lines);
    regions_deinit(&locations->regions);
    buffer_deinit(&locations->text);
    buffer_deinit(&locations->scratch);
    array_free(&locations->modules);
    array_free(&locations->frames);
    array_free(&locations->all);
    array_free(&locations->paths);
    array_free(&locations->location_of_frame);
    array_free(&locations->path_of_stack);
    array_free(&locations->shown_of_path);
    array_free(&locations->names);
    map_deinit(&locations->named_frames);
    map_deinit(&locations->text_index);
    map_deinit(&locations->module_index);
    map_deinit(&locations->location_index);
    map_deinit(&locations->path_index);
}

size_t locations_intern(struct locations *locations, const char *text)
{
    if (locations->failed)
        return 0;
    size_t offset = names_intern(&locations->text, &locations->text_index, text);
    locations->failed |= locations->text.failed || locations->scratch.failed;
    return offset;
}

size_t locations_intern_raw(struct locations *locations, struct trace_bytes text)
{
    locations->scratch.size = 0;
    text_put_escaped(&locations->scratch, text.data, locations->failed ? 0 : text.size);
    return locations_intern(locations, buffer_text(&locations->scratch));
}

static size_t intern_defined(struct locations *locations, size_t offset)
{
    return locations_intern(locations, trace_definitions_text(locations->definitions, offset));
}

static uint32_t module_of(struct locations *locations, uint64_t module)
{
    if (module == 0)
        return 0;
    const struct trace_module_entry *entry = &locations->definitions->modules.items[module];
    struct location_module kept = {.path = intern_defined(locations, entry->path)};
    kept.name = intern_defined(locations, entry->name);
    kept.build_id = intern_defined(locations, entry->build_id);
    kept.go_build_id = intern_defined(locations, entry->go_build_id);
    size_t identity[] = {kept.path, kept.build_id, kept.go_build_id};
    uint64_t key = names_hash(identity, sizeof(identity));
    return INTERN(locations->failed, &locations->module_index, key, &locations->modules, kept);
}

/* Brings the tables by id up to the definitions so far. */
static bool follow_definitions(struct locations *locations)
{
    const struct trace_definitions *definitions = locations->definitions;
    if (locations->generation != definitions->generation) {
        locations->location_of_frame.count = locations->path_of_stack.count = 0;
        locations->names.count = 0;
        map_deinit(&locations->named_frames);
    }
    locations->generation = definitions->generation;
    locations->failed |= ZERO_EXTEND(&locations->location_of_frame, definitions->frames.count) != 0;
    return !locations->failed;
}

/* Generated code that has no name and no known start goes by its region. */
static struct location_names names_of_region(struct locations *locations,
                                             const struct trace_frame *entry)
{
    const struct trace_definitions *definitions = locations->definitions;
    uint64_t start = regions_find(&locations->regions, definitions, entry);
    size_t module = definitions->modules.items[entry->module].name;
    locations->scratch.size = 0;
    buffer_put_text(&locations->scratch, trace_definitions_text(definitions, module));
    if (start == REGIONS_OTHER)
        buffer_put_text(&locations->scratch, "+0x*");
    else
        buffer_printf(&locations->scratch, "+0x%" PRIx64, start);
    size_t name = locations_intern(locations, buffer_text(&locations->scratch));
    return (struct location_names){name, name};
}

/* The frames of one function share its name, which is looked at only for the first. */
static struct location_names names_of(struct locations *locations, uint32_t frame)
{
    const struct trace_definitions *definitions = locations->definitions;
    const struct trace_frame *entry = &definitions->frames.items[frame];
    if (regions_has_frame(definitions, entry))
        return names_of_region(locations, entry);
    uint64_t identity[] = {entry->name, entry->kind, entry->inlined};
    uint64_t key = names_hash(identity, sizeof(identity));
    uint64_t known = map_get(&locations->named_frames, key);
    if (known)
        return locations->names.items[known - 1];
    locations->scratch.size = 0;
    trace_frame_name(definitions, frame, &locations->scratch);
    struct location_names names = {locations_intern(locations, buffer_text(&locations->scratch)),
                                   0};
    bool is_marked = entry->inlined && locations->marks_inlined;
    locations->scratch.size = 0;
    trace_frame_name(definitions, frame, &locations->scratch);
    buffer_put_text(&locations->scratch, is_marked ? "_[i]" : trace_kind_suffix(entry->kind));
    names.label = locations_intern(locations, buffer_text(&locations->scratch));
    /* Without a name, a frame is known by its module and its address. */
    if (*trace_definitions_text(definitions, definitions->strings.items[entry->name]))
        INTERN(locations->failed, &locations->named_frames, key, &locations->names, names);
    return names;
}

/* The frame as the recorder named it. */
static struct location_frame recorded_frame(struct locations *locations, uint32_t frame)
{
    struct location_names names = names_of(locations, frame);
    struct location_frame result = {.name = names.name, .label = names.label};
    const struct trace_frame *entry = &locations->definitions->frames.items[frame];
    result.is_unnamed = !entry->name;
    if (entry->file) {
        result.file = intern_defined(locations, locations->definitions->strings.items[entry->file]);
        result.line = (uint32_t)entry->line;
    }
    return result;
}

static void add_source_frame(struct locations *locations, const struct source_frame *source,
                             struct location_frame frame)
{
    if (*source->name) {
        locations->scratch.size = 0;
        text_put_escaped(&locations->scratch, source->name,
                         locations->failed ? 0 : strlen(source->name));
        trace_brace_name(&locations->scratch, 0);
        frame.is_unnamed = false;
        frame.name = locations_intern(locations, buffer_text(&locations->scratch));
        buffer_put_text(&locations->scratch, frame.inlined ? "_[i]" : "");
        frame.label = locations_intern(locations, buffer_text(&locations->scratch));
    }
    frame.file = locations_intern_raw(locations, trace_text(source->file));
    frame.line = source->line;
    frame.is_wrapper = source->is_wrapper;
    frame.origin = (uint8_t)source->origin;
    frame.start_line = source->start_line;
    frame.is_folded =
        !locations->failed && strstr(locations_text(locations, frame.name), SYMBOL_FOLDED_MARK);
    locations->failed |= array_push(&locations->frames, frame) != 0;
}

int locations_find_lines(const struct locations *locations, const struct lines_query *query,
                         const struct source_frame **frames)
{
    read_limits_note_debug_info(locations->limits, true);
    int count = lines_find(locations->lines, query, frames);
    read_limits_note_debug_info(locations->limits, false);
    return count;
}

/* The frames of the trace that make up one location, from the innermost to the real function. */
struct recorded_frames {
    size_t count;
    uint32_t ids[EXTRA_MAX_SCOPES];
    uint32_t callers; /* the stack before them */
};

static void find_recorded(const struct trace_definitions *definitions, uint32_t stack,
                          struct recorded_frames *recorded)
{
    recorded->count = 0;
    for (;;) {
        const struct trace_node *node = &definitions->stacks.items[stack];
        const struct trace_frame *frame = &definitions->frames.items[node->frame];
        recorded->ids[recorded->count++] = node->frame;
        recorded->callers = stack = node->parent;
        if (!frame->inlined || frame->kind != TRACE_FRAME_NATIVE || !stack ||
            recorded->count == COUNT_OF(recorded->ids))
            return;
    }
}

static void add_recorded(struct locations *locations, const struct recorded_frames *recorded)
{
    for (size_t i = recorded->count; i-- > 0;) {
        struct location_frame frame = recorded_frame(locations, recorded->ids[i]);
        frame.inlined = i + 1 < recorded->count;
        locations->failed |= array_push(&locations->frames, frame) != 0;
    }
}

/* Returns false if no lines are wanted, or none are found. They replace what was recorded. */
static bool add_found(struct locations *locations, const struct trace_frame *entry,
                      uint32_t kept_module, struct location_frame recorded)
{
    const struct trace_definitions *definitions = locations->definitions;
    const struct trace_module_entry *module = &definitions->modules.items[entry->module];
    struct lines_query query = {.path = trace_definitions_text(definitions, module->raw_path),
                                .build_id = trace_definitions_text(definitions, module->build_id),
                                .extra_id =
                                    trace_definitions_text(definitions, module->go_build_id),
                                .address = entry->function + entry->offset,
                                .wants_name = entry->name == 0};
    const struct source_frame *found = NULL;
    int count = 0;
    if (locations->lines && entry->kind == TRACE_FRAME_NATIVE) {
        count = locations_find_lines(locations, &query, &found);
        locations->modules.items[kept_module].fault = lines_fault_of(locations->lines, &query);
    }
    if (count > 0 && found->format)
        locations->modules.items[kept_module].format = found->format;
    locations->failed |= count < 0;
    for (int i = 0; i < count; i++)
        add_source_frame(locations, &found[i],
                         i ? (struct location_frame){.inlined = true} : recorded);
    return count > 0;
}

uint32_t locations_of_leaf(struct locations *locations, uint64_t stack)
{
    if (stack == 0 || !follow_definitions(locations))
        return 0;
    const struct trace_definitions *definitions = locations->definitions;
    uint32_t *known = &locations->location_of_frame.items[definitions->stacks.items[stack].frame];
    if (*known)
        return *known;
    struct recorded_frames all;
    find_recorded(definitions, (uint32_t)stack, &all);
    const struct trace_frame *entry = &definitions->frames.items[all.ids[all.count - 1]];
    struct location_frame recorded = recorded_frame(locations, all.ids[all.count - 1]);
    struct location location = {
        .kind = (enum trace_frame_kind)entry->kind,
        .module = module_of(locations, entry->module),
        .language =
            intern_defined(locations, locations->definitions->strings.items[entry->language]),
        .function = entry->function,
        .address = entry->function + entry->offset,
        .first = (uint32_t)locations->frames.count};
    uint64_t identity[] = {entry->kind,     location.module,   recorded.label,
                           entry->function, entry->offset,     recorded.file,
                           recorded.line,   location.language, all.count};
    uint64_t key = names_hash(identity, sizeof(identity));
    if (!map_get(&locations->location_index, key) &&
        !add_found(locations, entry, location.module, recorded))
        add_recorded(locations, &all);
    location.count = (uint32_t)locations->frames.count - location.first;
    if (!locations->failed)
        *known =
            INTERN(locations->failed, &locations->location_index, key, &locations->all, location);
    return *known;
}

uint32_t locations_callers(const struct locations *locations, uint32_t stack)
{
    struct recorded_frames recorded;
    find_recorded(locations->definitions, stack, &recorded);
    return recorded.callers;
}

size_t locations_unknown(const struct locations *locations, uint64_t stack, const uint32_t *known,
                         uint32_t *pending)
{
    size_t count = 0;
    for (uint32_t at = (uint32_t)stack; at && !known[at]; at = locations_callers(locations, at))
        pending[count++] = at;
    return count;
}

static uint32_t intern_path(struct locations *locations, struct location_path path)
{
    uint64_t key = names_pair(path.parent, path.location);
    return INTERN(locations->failed, &locations->path_index, key, &locations->paths, path);
}

static uint32_t whole_path(struct locations *locations, uint64_t stack)
{
    if (follow_definitions(locations))
        locations->failed =
            ZERO_EXTEND(&locations->path_of_stack, locations->definitions->stacks.count);
    if (locations->failed)
        return 0;
    uint32_t *known = locations->path_of_stack.items;
    uint32_t pending[TRACE_MAX_DEPTH];
    size_t count = locations_unknown(locations, stack, known, pending);
    while (count-- > 0) {
        struct location_path path = {known[locations_callers(locations, pending[count])],
                                     locations_of_leaf(locations, pending[count])};
        known[pending[count]] = intern_path(locations, path);
    }
    return known[stack];
}

static uint32_t cut_down(struct locations *locations, uint32_t whole)
{
    uint32_t kept[TRACE_MAX_DEPTH];
    size_t count = 0;
    bool has_runtime = false;
    for (uint32_t at = whole; at; at = locations->paths.items[at].parent) {
        uint32_t location = locations->paths.items[at].location;
        enum trace_frame_kind kind = locations->all.items[location].kind;
        has_runtime |= frames_is_runtime(kind);
        if (frames_keep(locations->shown, kind))
            kept[count++] = location;
    }
    if (locations->shown == FRAMES_RUNTIME && !has_runtime)
        return whole;
    uint32_t path = 0;
    while (count-- > 0)
        path = intern_path(locations, (struct location_path){path, kept[count]});
    return path;
}

uint32_t locations_path(struct locations *locations, uint64_t stack)
{
    uint32_t whole = whole_path(locations, stack);
    if (locations->shown == FRAMES_ALL)
        return whole;
    locations->failed |= ZERO_EXTEND(&locations->shown_of_path, whole + 1) != 0;
    if (locations->failed)
        return 0;
    uint32_t *known = &locations->shown_of_path.items[whole];
    if (!*known)
        *known = cut_down(locations, whole);
    return *known;
}

struct lines_query locations_query(const struct locations *locations,
                                   const struct location *location)
{
    const struct location_module *module = &locations->modules.items[location->module];
    /* The path is escaped, but the file was already found, and is known by its ids. */
    return (struct lines_query){.path = locations_text(locations, module->path),
                                .build_id = locations_text(locations, module->build_id),
                                .extra_id = locations_text(locations, module->go_build_id),
                                .address = location->address};
}
