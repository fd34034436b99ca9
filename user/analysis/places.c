#include "analysis/places.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"

int places_init(struct places *places, const struct trace_definitions *definitions,
                const struct lines_options *lines, struct allowance *allowance)
{
    *places = (struct places){.definitions = definitions};
    places_intern(places, "");
    places->allowance = allowance;
    bool failed = places->failed || (lines && lines_create(lines, &places->lines)) ||
                  array_push(&places->modules, (struct place_module){0}) ||
                  array_push(&places->frames, (struct place_frame){0}) ||
                  array_push(&places->locations, (struct place_location){.count = 1}) ||
                  array_push(&places->paths, (struct place_path){0});
    return failed ? -ENOMEM : 0;
}

void places_deinit(struct places *places)
{
    lines_destroy(places->lines);
    buffer_deinit(&places->text);
    buffer_deinit(&places->scratch);
    array_free(&places->modules);
    array_free(&places->frames);
    array_free(&places->locations);
    array_free(&places->paths);
    array_free(&places->location_of_frame);
    array_free(&places->path_of_stack);
    map_deinit(&places->text_index);
    map_deinit(&places->module_index);
    map_deinit(&places->location_index);
    map_deinit(&places->path_index);
}

size_t places_intern(struct places *places, const char *text)
{
    size_t before = places->text.size;
    if (!places_spend(places, ALLOWANCE_WORK, strlen(text)))
        return 0;
    size_t offset = names_intern(&places->text, &places->text_index, text);
    places_spend(places, ALLOWANCE_MEMORY, places->text.size - before);
    places->failed |= places->text.failed || places->scratch.failed;
    return offset;
}

size_t places_intern_raw(struct places *places, struct trace_bytes text)
{
    places->scratch.size = 0;
    text_put_escaped(&places->scratch, text.data, places->failed ? 0 : text.size);
    return places_intern(places, buffer_text(&places->scratch));
}

static size_t intern_defined(struct places *places, size_t offset)
{
    return places_intern(places, trace_definitions_text(places->definitions, offset));
}

static uint32_t module_of(struct places *places, uint64_t module)
{
    if (module == 0)
        return 0;
    const struct trace_module_entry *entry = &places->definitions->modules.items[module];
    struct place_module kept = {.path = intern_defined(places, entry->path)};
    kept.name = intern_defined(places, entry->name);
    kept.build_id = intern_defined(places, entry->build_id);
    kept.go_build_id = intern_defined(places, entry->go_build_id);
    size_t identity[] = {kept.path, kept.build_id, kept.go_build_id};
    uint64_t key = names_hash(identity, sizeof(identity));
    return INTERN(places->failed, &places->module_index, key, &places->modules, kept);
}

/* Brings the tables by id up to the definitions so far. */
static bool follow_definitions(struct places *places)
{
    const struct trace_definitions *definitions = places->definitions;
    if (places->generation != definitions->generation)
        places->location_of_frame.count = places->path_of_stack.count = 0;
    places->generation = definitions->generation;
    places->failed |= ZERO_EXTEND(&places->location_of_frame, definitions->frames.count) != 0;
    return !places->failed;
}

/* The frame as the recorder named it. */
static struct place_frame recorded_frame(struct places *places, uint32_t frame)
{
    places->scratch.size = 0;
    trace_frame_name(places->definitions, frame, &places->scratch);
    struct place_frame result = {.name = places_intern(places, buffer_text(&places->scratch))};
    places->scratch.size = 0;
    trace_frame_label(places->definitions, frame, &places->scratch);
    result.label = places_intern(places, buffer_text(&places->scratch));
    const struct trace_frame *entry = &places->definitions->frames.items[frame];
    if (entry->file) {
        result.file = intern_defined(places, places->definitions->strings.items[entry->file]);
        result.line = (uint32_t)entry->line;
    }
    return result;
}

static void add_source_frame(struct places *places, const struct source_frame *source,
                             struct place_frame frame)
{
    if (*source->name) {
        places->scratch.size = 0;
        text_put_escaped(&places->scratch, source->name, places->failed ? 0 : strlen(source->name));
        trace_brace_name(&places->scratch, 0);
        frame.name = places_intern(places, buffer_text(&places->scratch));
        buffer_put_text(&places->scratch, frame.inlined ? "_[i]" : "");
        frame.label = places_intern(places, buffer_text(&places->scratch));
    }
    frame.file = places_intern_raw(places, trace_text(source->file));
    frame.line = source->line;
    frame.is_wrapper = source->is_wrapper;
    frame.origin = (uint8_t)source->origin;
    frame.start_line = source->start_line;
    places->failed |= array_push(&places->frames, frame) != 0;
}

static void add_frames(struct places *places, const struct trace_frame *entry, uint32_t kept_module,
                       struct place_frame recorded)
{
    const struct trace_definitions *definitions = places->definitions;
    const struct trace_module_entry *module = &definitions->modules.items[entry->module];
    struct lines_query query = {.path = trace_definitions_text(definitions, module->raw_path),
                                .build_id = trace_definitions_text(definitions, module->build_id),
                                .go_build_id =
                                    trace_definitions_text(definitions, module->go_build_id),
                                .address = entry->function + entry->offset,
                                .wants_name = entry->name == 0};
    const struct source_frame *found = NULL;
    int count = 0;
    if (places->lines && entry->kind == TRACE_FRAME_NATIVE) {
        count = lines_find(places->lines, &query, &found);
        places->modules.items[kept_module].fault = lines_fault_of(places->lines, &query);
    }
    if (count <= 0)
        places->failed |= count < 0 || array_push(&places->frames, recorded);
    for (int i = 0; i < count; i++)
        add_source_frame(places, &found[i], i ? (struct place_frame){.inlined = true} : recorded);
}

uint32_t places_location(struct places *places, uint64_t frame)
{
    if (frame == 0 || !follow_definitions(places))
        return 0;
    uint32_t *known = &places->location_of_frame.items[frame];
    if (*known)
        return *known;
    const struct trace_frame *entry = &places->definitions->frames.items[frame];
    struct place_frame recorded = recorded_frame(places, (uint32_t)frame);
    struct place_location location = {
        .kind = (enum trace_frame_kind)entry->kind,
        .module = module_of(places, entry->module),
        .language = intern_defined(places, places->definitions->strings.items[entry->language]),
        .function = entry->function,
        .address = entry->function + entry->offset,
        .first = (uint32_t)places->frames.count};
    uint64_t identity[] = {entry->kind,   location.module, recorded.label, entry->function,
                           entry->offset, recorded.file,   recorded.line,  location.language};
    uint64_t key = names_hash(identity, sizeof(identity));
    if (!map_get(&places->location_index, key))
        add_frames(places, entry, location.module, recorded);
    location.count = (uint32_t)places->frames.count - location.first;
    if (!places->failed)
        *known = INTERN(places->failed, &places->location_index, key, &places->locations, location);
    return *known;
}

uint32_t places_path(struct places *places, uint64_t stack)
{
    if (follow_definitions(places))
        places->failed = ZERO_EXTEND(&places->path_of_stack, places->definitions->stacks.count);
    const struct trace_node *stacks = places->definitions->stacks.items;
    /* Callers go along the path. */
    if (!places_spend(places, ALLOWANCE_WORK, stacks[stack].depth))
        return 0;
    uint32_t *known = places->path_of_stack.items;
    uint32_t pending[TRACE_MAX_DEPTH];
    size_t count = trace_stack_unknown(places->definitions, stack, known, pending);
    while (count-- > 0) {
        const struct trace_node *next = &stacks[pending[count]];
        struct place_path path = {known[next->parent], places_location(places, next->frame)};
        uint64_t key = names_pair(path.parent, path.location);
        known[pending[count]] =
            INTERN(places->failed, &places->path_index, key, &places->paths, path);
    }
    return known[stack];
}

size_t places_stack(struct places *places, uint64_t stack, uint32_t *locations)
{
    size_t depth = trace_stack_frames(places->definitions, stack, locations);
    for (size_t i = 0; i < depth; i++)
        locations[i] = places_location(places, locations[i]);
    return depth;
}

struct lines_query places_query(const struct places *places, const struct place_location *location)
{
    const struct place_module *module = &places->modules.items[location->module];
    /* The path is escaped, but the file was already found, and is known by its ids. */
    return (struct lines_query){.path = places_text(places, module->path),
                                .build_id = places_text(places, module->build_id),
                                .go_build_id = places_text(places, module->go_build_id),
                                .address = location->address};
}

bool places_lack_go_start_lines(const struct places *places)
{
    enum {
        UNKNOWN,
        IS_GO,
        HAS_START_LINES
    };
    AUTO_FREE uint8_t *states = calloc(places->modules.count, 1);
    if (!states)
        return true;
    array_for_each(location, &places->locations) {
        const struct place_frame *frame = &places->frames.items[location->first];
        /* A Go program can be linked with no id, but its whole stacks start in the runtime. */
        bool is_go = places->modules.items[location->module].go_build_id ||
                     (location->kind == TRACE_FRAME_NATIVE &&
                      strcmp(places_text(places, frame->name), "runtime.goexit") == 0);
        if (frame->origin == SOURCE_GO_TABLE && frame->start_line)
            states[location->module] = HAS_START_LINES;
        else if (is_go && states[location->module] == UNKNOWN)
            states[location->module] = IS_GO;
    }
    return memchr(states, IS_GO, places->modules.count);
}
