#include "analysis/profile.h"

#include <errno.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "base/text.h"

/* Each map gives an index or an offset, plus one. */
struct loader {
    struct profile *profile;
    const struct profile_filter *filter;
    const struct trace_definitions *definitions;
    uint64_t wanted_tid;
    struct buffer label;
    struct map texts;
    struct map functions;
    struct map nodes;
    struct map threads;
    struct map current_threads; /* by tid */
    struct map entries;
    /* By the trace's ids, while they hold; 0 if not yet looked at. */
    uint64_t generation;
    ARRAY(uint32_t) function_of_frame;
    ARRAY(uint32_t) node_of_stack;
    bool failed;
};

static void loader_deinit(struct loader *loader)
{
    struct map *maps[] = {&loader->texts,   &loader->functions,       &loader->nodes,
                          &loader->threads, &loader->current_threads, &loader->entries};
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        map_deinit(maps[i]);
    buffer_deinit(&loader->label);
    array_free(&loader->function_of_frame);
    array_free(&loader->node_of_stack);
}

/* The index for a key in `array`, to which the value is added if the key is new. 0 after a failure.
 */
#define INTERN(loader, map, key, array, ...)                  \
    ({                                                        \
        uint64_t found_ = map_get(map, key);                  \
        if (!found_ && array_push(array, __VA_ARGS__) == 0 && \
            map_put(map, key, (array)->count) == 0)           \
            found_ = (array)->count;                          \
        (loader)->failed |= !found_;                          \
        (uint32_t)(found_ ? found_ - 1 : 0);                  \
    })

static size_t intern_text(struct loader *loader, const char *text)
{
    size_t size = strlen(text) + 1;
    uint64_t key = XXH3_64bits(text, size);
    uint64_t found = map_get(&loader->texts, key);
    if (found)
        return found - 1;
    struct buffer *all = &loader->profile->text;
    size_t offset = all->size;
    buffer_put(all, text, size);
    loader->failed |= all->failed || map_put(&loader->texts, key, offset + 1);
    return offset;
}

static uint32_t function_of(struct loader *loader, uint32_t frame)
{
    uint32_t *known = &loader->function_of_frame.items[frame];
    if (*known)
        return *known;
    const struct trace_definitions *definitions = loader->definitions;
    const struct trace_frame *entry = &definitions->frames.items[frame];
    loader->label.size = 0;
    trace_frame_label(definitions, frame, &loader->label);
    struct profile_function function = {.label = intern_text(loader, buffer_text(&loader->label)),
                                        .kind = (enum trace_frame_kind)entry->kind};
    function.module =
        intern_text(loader, trace_definitions_text(definitions,
                                                   definitions->modules.items[entry->module].name));
    uint64_t key = (uint64_t)function.label << 32 ^ function.module;
    *known = INTERN(loader, &loader->functions, key, &loader->profile->functions, function);
    return *known;
}

/* Brings the tables by id up to the definitions so far. */
static void follow_definitions(struct loader *loader)
{
    const struct trace_definitions *definitions = loader->definitions;
    if (loader->generation != definitions->generation)
        loader->function_of_frame.count = loader->node_of_stack.count = 0;
    loader->generation = definitions->generation;
    while (!loader->failed && loader->function_of_frame.count < definitions->frames.count)
        loader->failed = array_push(&loader->function_of_frame, 0);
    while (!loader->failed && loader->node_of_stack.count < definitions->stacks.count)
        loader->failed = array_push(&loader->node_of_stack, 0);
}

static uint32_t node_of(struct loader *loader, uint32_t stack)
{
    const struct trace_node *stacks = loader->definitions->stacks.items;
    uint32_t *known = loader->node_of_stack.items;
    uint32_t pending[TRACE_MAX_DEPTH];
    size_t count = 0;
    for (uint32_t at = stack; at && !known[at]; at = stacks[at].parent)
        pending[count++] = at;
    while (count-- > 0) {
        const struct trace_node *next = &stacks[pending[count]];
        struct profile_node node = {known[next->parent], function_of(loader, next->frame)};
        uint64_t key = (uint64_t)node.parent << 32 | node.function;
        known[pending[count]] = INTERN(loader, &loader->nodes, key, &loader->profile->nodes, node);
    }
    return known[stack];
}

static uint32_t name_thread(struct loader *loader, uint64_t pid, uint64_t tid,
                            struct trace_bytes name)
{
    loader->label.size = 0;
    text_put_escaped(&loader->label, name.data, name.size);
    struct profile_thread thread = {
        pid, tid, intern_text(loader, name.size ? buffer_text(&loader->label) : "[unnamed]")};
    uint64_t key = XXH3_64bits(&thread, sizeof(thread));
    uint32_t index = INTERN(loader, &loader->threads, key, &loader->profile->threads, thread);
    loader->failed |= map_put(&loader->current_threads, tid, index + 1ull) != 0;
    return index;
}

static bool passes(const struct loader *loader, const struct trace_record *record,
                   const struct profile_thread *thread)
{
    const struct profile_filter *filter = loader->filter;
    uint64_t elapsed = record->time - loader->profile->summary.first_time;
    if (elapsed < filter->from || (filter->to && elapsed >= filter->to) ||
        (filter->pid && filter->pid != thread->pid))
        return false;
    return !filter->thread || thread->tid == loader->wanted_tid ||
           strcmp(filter->thread, profile_text(loader->profile, thread->name)) == 0;
}

static void add_sample(struct loader *loader, const struct trace_record *record)
{
    struct profile *profile = loader->profile;
    const struct trace_sample *sample = &record->sample;
    uint64_t current = map_get(&loader->current_threads, sample->tid);
    uint32_t thread = current ? (uint32_t)current - 1
                              : name_thread(loader, sample->pid, sample->tid, trace_text(""));
    follow_definitions(loader);
    if (loader->failed || !passes(loader, record, &profile->threads.items[thread]))
        return;
    uint32_t node = node_of(loader, (uint32_t)sample->stack);
    uint64_t key = (uint64_t)thread << 32 | node;
    uint32_t index = INTERN(loader, &loader->entries, key, &profile->entries,
                            (struct profile_entry){.thread = thread, .node = node});
    if (loader->failed)
        return;
    profile->entries.items[index].samples++;
    profile->entries.items[index].weight += sample->weight;
    profile->samples++;
    profile->weight += sample->weight;
}

static int load_records(struct profile *profile, struct trace_reader *reader,
                        const struct profile_filter *filter, struct error *error)
{
    CLEANUP(loader_deinit)
    struct loader loader = {
        .profile = profile, .filter = filter, .definitions = trace_reader_definitions(reader)};
    if (!filter->thread || text_parse_count(filter->thread, &loader.wanted_tid))
        loader.wanted_tid = UINT64_MAX;
    intern_text(&loader, "");
    loader.failed |= array_push(&profile->functions, (struct profile_function){0}) ||
                     array_push(&profile->nodes, (struct profile_node){0});

    struct trace_record record;
    int status = 0;
    while (!loader.failed && (status = trace_reader_next(reader, &record, error)) == 1) {
        loader.failed = summary_add(&profile->summary, &record, loader.definitions);
        if (record.type == TRACE_SAMPLE)
            add_sample(&loader, &record);
        else if (record.type == TRACE_THREAD)
            name_thread(&loader, record.thread.pid, record.thread.tid, record.thread.name);
    }
    summary_finish(&profile->summary, reader);
    return loader.failed ? error_system(error, -ENOMEM, "read the trace") : status;
}

int profile_load(struct profile *profile, const char *path, const struct profile_filter *filter,
                 struct error *error)
{
    struct trace_reader *reader = NULL;
    int status = trace_reader_open(path, &reader, error);
    status = status ? status : load_records(profile, reader, filter, error);
    trace_reader_close(reader);
    return status;
}

void profile_deinit(struct profile *profile)
{
    summary_deinit(&profile->summary);
    buffer_deinit(&profile->text);
    array_free(&profile->functions);
    array_free(&profile->nodes);
    array_free(&profile->threads);
    array_free(&profile->entries);
}

const char *profile_explain_empty(const struct profile *profile)
{
    if (profile->summary.totals.samples)
        return "no sample matches the filters";
    if (profile->summary.totals.lost)
        return "every sample was lost; raise --ring-size";
    return "the trace has no samples: the target was idle, or ended within one sampling period; "
           "record for longer, or raise -F";
}
