#include "analysis/regions.h"

#include <errno.h>
#include <string.h>

#include "analysis/names.h"

#define MAX_RECENT 1024
#define ANONYMOUS "[anon]"
#define MEMORY_FILE "/memfd:"

void regions_deinit(struct regions *regions)
{
    array_free(&regions->recent);
}

static const char *path_of(const struct trace_definitions *definitions, uint64_t module)
{
    return trace_definitions_text(definitions, definitions->modules.items[module].path);
}

/* A JIT that never has its code both writable and executable maps a memfd twice. */
static bool is_generated(const struct trace_definitions *definitions, uint64_t module)
{
    const char *path = path_of(definitions, module);
    if (strncmp(path, MEMORY_FILE, strlen(MEMORY_FILE)) != 0)
        return strcmp(path, ANONYMOUS) == 0;
    return !*trace_definitions_text(definitions, definitions->modules.items[module].build_id);
}

bool regions_has_frame(const struct trace_definitions *definitions, const struct trace_frame *frame)
{
    return frame->kind == TRACE_FRAME_NATIVE && frame->offset == 0 &&
           !*trace_definitions_text(definitions, definitions->strings.items[frame->name]) &&
           is_generated(definitions, frame->module);
}

static bool region_has(const struct region *region, uint64_t module, uint64_t address)
{
    return address - region->start < region->size && region->module == module;
}

/* The latest that has the address; NULL if none does. */
static struct region *find_recent(const struct regions *regions, uint64_t module, uint64_t address)
{
    for (size_t back = 1; back <= regions->recent.count; back++) {
        struct region *region = &regions->recent.items[(regions->noted - back) % MAX_RECENT];
        if (region_has(region, module, address))
            return region;
    }
    return NULL;
}

int regions_note(struct regions *regions, const struct trace_definitions *definitions,
                 const struct trace_mapping *mapping)
{
    if (!is_generated(definitions, mapping->module))
        return 0;
    const char *path = path_of(definitions, mapping->module);
    struct region region = {.module = names_hash(path, strlen(path)),
                            .pid = mapping->pid,
                            .start = strcmp(path, ANONYMOUS) ? mapping->offset : mapping->start,
                            .size = mapping->size,
                            .noted_at = regions->noted};
    /* A region is reported again when it grows, at either end, or is made writable for a while. */
    const uint64_t ends[] = {region.start, region.start + region.size - 1};
    for (size_t i = 0; i < COUNT_OF(ends) && !region.group; i++) {
        const struct region *earlier = find_recent(regions, region.module, ends[i]);
        region.group = earlier ? earlier->group : 0;
    }
    if (regions->recent.count < MAX_RECENT && array_push(&regions->recent, region))
        return -ENOMEM;
    regions->recent.items[regions->noted++ % MAX_RECENT] = region;
    return 0;
}

/* Returns 0 if there is no room for another. */
static uint32_t choose_group(struct regions *regions, const struct region *region)
{
    for (uint32_t i = 0; i < regions->group_count; i++) {
        const struct region *first = &regions->groups[i];
        bool was_beside = region->pid == first->pid && region->noted_at < first->noted_at;
        if (region->module == first->module && region->size == first->size && !was_beside)
            return i + 1;
    }
    if (regions->group_count == REGIONS_MAX_GROUPS)
        return 0;
    struct region *first = &regions->groups[regions->group_count++];
    *first = *region;
    first->noted_at = regions->noted;
    return regions->group_count;
}

uint64_t regions_find(struct regions *regions, const struct trace_definitions *definitions,
                      const struct trace_frame *frame)
{
    const char *path = path_of(definitions, frame->module);
    uint64_t module = names_hash(path, strlen(path));
    struct region *region = find_recent(regions, module, frame->function);
    if (region && !region->group)
        region->group = choose_group(regions, region);
    if (region)
        return region->group ? regions->groups[region->group - 1].start : REGIONS_OTHER;
    /* A region that lasts may be older than all the recent ones. */
    for (uint32_t i = 0; i < regions->group_count; i++)
        if (region_has(&regions->groups[i], module, frame->function))
            return regions->groups[i].start;
    return REGIONS_OTHER;
}
