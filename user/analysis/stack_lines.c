#include "analysis/stack_lines.h"

static bool has_line(const struct location_frame *frame)
{
    return frame->file && frame->line;
}

/* Most traces of native code have none, and then a sample costs nothing here. */
static bool has_any_line(struct stack_lines *lines)
{
    const struct locations *locations = lines->locations;
    for (; lines->frames_without < locations->frames.count; lines->frames_without++)
        if (has_line(&locations->frames.items[lines->frames_without]))
            return true;
    return false;
}

static uint32_t extend(struct stack_lines *lines, uint32_t path, uint32_t location_index)
{
    const struct location *location = &lines->locations->all.items[location_index];
    for (uint32_t index = location->first; index < location->first + location->count; index++) {
        const struct location_frame *frame = &lines->locations->frames.items[index];
        if (!has_line(frame))
            continue;
        uint32_t function = profile_builder_function(lines->builder, location_index, index);
        uint64_t identity[] = {function, frame->file, frame->line};
        uint64_t site_key = names_hash(identity, sizeof(identity));
        uint32_t site = INTERN(lines->failed, &lines->site_index, site_key, &lines->sites,
                               (struct line_site){function, location_index, index});
        uint64_t key = names_pair(path, site);
        path = INTERN(lines->failed, &lines->path_index, key, &lines->paths,
                      (struct line_path){path, site});
    }
    return path;
}

static uint32_t number_stack(void *context, uint64_t stack)
{
    struct stack_lines *lines = context;
    if (!has_any_line(lines))
        return 0;
    uint32_t leaf = locations_path(lines->locations, stack);
    lines->failed |= ZERO_EXTEND(&lines->numbers, lines->locations->paths.count) != 0;
    if (lines->failed)
        return 0;
    const struct location_path *paths = lines->locations->paths.items;
    uint32_t *numbers = lines->numbers.items;
    uint32_t pending[TRACE_MAX_DEPTH];
    size_t count = 0;
    for (uint32_t at = leaf; !numbers[at]; at = paths[at].parent)
        pending[count++] = at;
    while (count-- > 0) {
        const struct location_path *path = &paths[pending[count]];
        numbers[pending[count]] = extend(lines, numbers[path->parent] - 1, path->location) + 1;
    }
    return numbers[leaf] - 1;
}

void stack_lines_init(struct stack_lines *lines, struct stream *stream,
                      struct profile_builder *builder, struct profile *profile)
{
    *lines = (struct stack_lines){.locations = &stream->locations, .builder = builder};
    lines->failed = array_push(&lines->sites, (struct line_site){0}) ||
                    array_push(&lines->paths, (struct line_path){0}) ||
                    array_push(&lines->numbers, 1);
    profile->number_stack = number_stack;
    profile->number_context = lines;
}

void stack_lines_deinit(struct stack_lines *lines)
{
    array_free(&lines->sites);
    array_free(&lines->paths);
    array_free(&lines->numbers);
    map_deinit(&lines->site_index);
    map_deinit(&lines->path_index);
}
