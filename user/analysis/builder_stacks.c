/* A profile's functions, nodes and lines, from a stream's locations. */
#include "analysis/builder_state.h"

#include "analysis/wait_site.h"
#include "base/cleanup.h"

/* Of a path, in the name of a source file. */
#define MAX_NAME_PARTS 8

size_t builder_intern_text(struct profile_builder *builder, const char *text)
{
    size_t offset = names_intern(&builder->profile->text, &builder->texts, text);
    builder->failed |= builder->profile->text.failed;
    return offset;
}

size_t builder_copy_text(struct profile_builder *builder, size_t offset)
{
    struct locations *locations = &builder->stream->locations;
    if (!offset || locations->failed)
        return 0;
    size_t copy = map_get(&builder->copies, offset);
    if (copy)
        return copy;
    copy = builder_intern_text(builder, locations_text(locations, offset));
    builder->failed |= copy && map_put(&builder->copies, offset, copy);
    return copy;
}

static uint32_t intern_function(struct profile_builder *builder, struct profile_function function)
{
    uint64_t identity[] = {function.label, function.source ?: function.module, function.first_line};
    uint64_t key = names_hash(identity, sizeof(identity));
    return INTERN(builder->failed, &builder->functions, key, &builder->profile->functions,
                  function);
}

static uint32_t child_node(struct profile_builder *builder, uint32_t parent, uint32_t function)
{
    struct profile_node node = {parent, function, builder->profile->nodes.items[parent].depth + 1};
    if (node.depth > TRACE_MAX_DEPTH)
        return parent;
    uint64_t key = names_pair(parent, function);
    return INTERN(builder->failed, &builder->nodes, key, &builder->profile->nodes, node);
}

static uint32_t function_of(struct profile_builder *builder, const struct location *location,
                            uint32_t index)
{
    const struct locations *locations = &builder->stream->locations;
    builder->failed |= ZERO_EXTEND(&builder->function_of_frame, locations->frames.count) != 0;
    if (builder->failed)
        return 0;
    uint32_t *known = &builder->function_of_frame.items[index];
    if (*known)
        return *known;
    const struct location_frame *frame = &locations->frames.items[index];
    struct profile_function function = {.kind = location->kind, .inlined = frame->inlined};
    function.label = builder_copy_text(builder, frame->label);
    function.module = builder_copy_text(builder, locations->modules.items[location->module].name);
    function.path = builder_copy_text(builder, locations->modules.items[location->module].path);
    function.build_id =
        builder_copy_text(builder, locations->modules.items[location->module].build_id);
    function.is_unnamed = frame->is_unnamed;
    if (location->kind == TRACE_FRAME_INTERPRETED)
        function.source = function.path;
    if (function.source && builder->profile->parts_namesakes)
        function.first_line = (uint32_t)location->function;
    function.file = builder_copy_text(builder, frame->file);
    function.language = builder_copy_text(builder, location->language);
    size_t count = builder->profile->functions.count;
    *known = intern_function(builder, function);
    if (*known == count && !builder->failed)
        builder->profile->functions.items[count].is_library =
            wait_site_is_library(builder->profile, &function);
    return *known;
}

static const struct location *leaf_of(struct profile_builder *builder, uint64_t stack)
{
    struct locations *locations = &builder->stream->locations;
    uint32_t index = locations_of_leaf(locations, stack);
    return &locations->all.items[index];
}

static uint32_t add_location(struct profile_builder *builder, uint32_t node,
                             const struct location *location)
{
    for (uint32_t i = 0; i < location->count; i++)
        node = child_node(builder, node, function_of(builder, location, location->first + i));
    return node;
}

/* For a stack that has lost some of its frames. */
static uint32_t node_of_path(struct profile_builder *builder, uint32_t path)
{
    const struct locations *locations = &builder->stream->locations;
    builder->failed |= ZERO_EXTEND(&builder->node_of_path, path + 1) != 0;
    if (builder->failed)
        return 0;
    uint32_t *known = builder->node_of_path.items;
    uint32_t pending[TRACE_MAX_DEPTH];
    size_t count = 0;
    for (uint32_t at = path; at && !known[at]; at = locations->paths.items[at].parent)
        pending[count++] = at;
    while (count-- > 0) {
        const struct location_path *step = &locations->paths.items[pending[count]];
        known[pending[count]] =
            add_location(builder, known[step->parent], &locations->all.items[step->location]);
    }
    return known[path];
}

void builder_resolve_stack(struct profile_builder *builder, uint64_t stack)
{
    struct locations *locations = &builder->stream->locations;
    uint32_t *known = builder->node_of_stack.items;
    if (locations->shown != FRAMES_ALL) {
        known[stack] = node_of_path(builder, locations_path(locations, stack));
        return;
    }
    uint32_t pending[TRACE_MAX_DEPTH];
    for (size_t count = locations_unknown(locations, stack, known, pending); count-- > 0;) {
        const struct location *location = leaf_of(builder, pending[count]);
        known[pending[count]] =
            add_location(builder, known[locations_callers(locations, pending[count])], location);
    }
}

uint32_t profile_builder_function(struct profile_builder *builder, uint32_t location,
                                  uint32_t frame)
{
    return function_of(builder, &builder->stream->locations.all.items[location], frame);
}

uint32_t builder_state_node(struct profile_builder *builder, uint32_t parent, const char *label,
                            enum trace_frame_kind kind)
{
    struct profile_function function = {.label = builder_intern_text(builder, label), .kind = kind};
    return child_node(builder, parent, intern_function(builder, function));
}

/* `line` has its functions. */
static uint32_t intern_line(struct profile_builder *builder, const struct location_frame *frame,
                            struct profile_line line)
{
    uint64_t identity[] = {frame->file, frame->line, line.function, line.call,
                           line.callers[0] ? names_hash(line.callers, sizeof(line.callers)) : 0};
    uint64_t key = names_hash(identity, sizeof(identity));
    line.file = builder_copy_text(builder, frame->file);
    line.number = frame->line;
    return INTERN(builder->failed, &builder->lines, key, &builder->profile->lines, line);
}

uint32_t builder_line_of_sample(struct profile_builder *builder, uint64_t stack)
{
    const struct profile *profile = builder->profile;
    if (profile->number_stack)
        return profile->number_stack(profile->number_context, stack);
    struct locations *locations = &builder->stream->locations;
    uint32_t path = locations_path(locations, stack);
    if (!path)
        return 0;
    const struct location *location = &locations->all.items[locations->paths.items[path].location];
    uint32_t leaf = location->first + location->count - 1;
    return intern_line(builder, &locations->frames.items[leaf],
                       (struct profile_line){.function = function_of(builder, location, leaf)});
}

static uint32_t find_wait_line(struct profile_builder *builder, uint32_t path)
{
    const struct locations *locations = &builder->stream->locations;
    uint32_t frames[TRACE_MAX_DEPTH];
    uint32_t functions[TRACE_MAX_DEPTH];
    size_t count = 0;
    for (; path; path = locations->paths.items[path].parent) {
        const struct location *location =
            &locations->all.items[locations->paths.items[path].location];
        for (uint32_t i = location->count; i-- > 0 && count < TRACE_MAX_DEPTH; count++) {
            frames[count] = location->first + i;
            functions[count] = function_of(builder, location, frames[count]);
        }
    }
    if (!count || builder->failed)
        return 0;
    struct wait_site site = wait_site_find(builder->profile, functions, count);
    struct profile_line line = {.function = functions[site.function],
                                .call = site.call == site.function ? 0 : functions[site.call]};
    for (size_t i = 0; i < site.caller_count; i++)
        line.callers[i] = functions[site.callers[i]];
    return intern_line(builder, &locations->frames.items[frames[site.function]], line);
}

uint32_t builder_line_of_wait(struct profile_builder *builder, uint64_t stack)
{
    const struct profile *profile = builder->profile;
    if (profile->number_stack)
        return profile->number_stack(profile->number_context, stack);
    if (!profile->by_line && !profile->with_wait_sites)
        return 0;
    uint32_t path = locations_path(&builder->stream->locations, stack);
    uint64_t known = map_get(&builder->wait_lines, path);
    if (known)
        return (uint32_t)known - 1;
    uint32_t line = find_wait_line(builder, path);
    builder->failed |= map_put(&builder->wait_lines, path, line + 1ull) != 0;
    return line;
}

static uint64_t key_of_end(const struct profile *profile, size_t source, size_t parts)
{
    const char *end = names_path_end(profile_text(profile, source), parts);
    return names_hash(end, strlen(end));
}

/* Many source files have one name, such as `index.js`. Each gets what it needs of its path. */
static void lengthen_file_names(struct profile_builder *builder)
{
    struct profile *profile = builder->profile;
    const uint64_t several = UINT64_MAX;
    CLEANUP(map_deinit) struct map sources = {0}; /* by each end of their paths */
    array_for_each(function, &profile->functions) {
        for (size_t parts = 1; function->source && parts < MAX_NAME_PARTS; parts++) {
            uint64_t key = key_of_end(profile, function->source, parts);
            bool is_alone = (map_get(&sources, key) ?: function->source) == function->source;
            builder->failed |= map_put(&sources, key, is_alone ? function->source : several) != 0;
        }
    }
    array_for_each(function, &profile->functions) {
        size_t parts = 1;
        while (function->source && parts < MAX_NAME_PARTS &&
               map_get(&sources, key_of_end(profile, function->source, parts)) == several)
            parts++;
        const char *path = profile_text(profile, function->source);
        if (parts > 1)
            function->module = function->source + (size_t)(names_path_end(path, parts) - path);
    }
}

/* One file can have many functions of one name: methods of its classes, and those without one. */
static void add_first_lines(struct profile_builder *builder)
{
    struct profile *profile = builder->profile;
    CLEANUP(map_deinit) struct map counts = {0};
    array_for_each(function, &profile->functions) {
        uint64_t key = names_pair((uint32_t)function->label, (uint32_t)function->source);
        builder->failed |= function->source && map_put(&counts, key, map_get(&counts, key) + 1);
    }
    CLEANUP(buffer_deinit) struct buffer text = {0};
    array_for_each(function, &profile->functions) {
        uint64_t key = names_pair((uint32_t)function->label, (uint32_t)function->source);
        if (!function->first_line || map_get(&counts, key) < 2 || builder->failed)
            continue;
        text.size = 0;
        buffer_printf(&text, "%s:%u", profile_text(profile, function->module),
                      function->first_line);
        function->place = builder_intern_text(builder, buffer_text(&text));
    }
}

void builder_name_source_files(struct profile_builder *builder)
{
    lengthen_file_names(builder);
    if (builder->profile->parts_namesakes)
        add_first_lines(builder);
}
