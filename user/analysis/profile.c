#include "analysis/profile.h"

#include <errno.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "base/text.h"

/* A thread's time on a CPU, under all its names. */
struct running {
    uint32_t thread;
    uint64_t time;
    uint64_t weight; /* of its samples */
};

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
    struct map running_by_thread;
    ARRAY(struct running) running;
    struct profile_entry discarded; /* stands in after a failure */
    /* By the trace's ids, while they hold; 0 if not yet looked at. */
    uint64_t generation;
    ARRAY(uint32_t) function_of_frame;
    ARRAY(uint32_t) node_of_stack;
    bool failed;
};

static void loader_deinit(struct loader *loader)
{
    struct map *maps[] = {&loader->texts,
                          &loader->functions,
                          &loader->nodes,
                          &loader->threads,
                          &loader->current_threads,
                          &loader->entries,
                          &loader->running_by_thread};
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        map_deinit(maps[i]);
    buffer_deinit(&loader->label);
    array_free(&loader->running);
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

static uint32_t intern_function(struct loader *loader, struct profile_function function)
{
    uint64_t key = (uint64_t)function.label << 32 ^ function.module;
    return INTERN(loader, &loader->functions, key, &loader->profile->functions, function);
}

static uint32_t intern_node(struct loader *loader, struct profile_node node)
{
    uint64_t key = (uint64_t)node.parent << 32 | node.function;
    return INTERN(loader, &loader->nodes, key, &loader->profile->nodes, node);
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
    *known = intern_function(loader, function);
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
        known[pending[count]] = intern_node(loader, node);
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

/* Returns false if the filter leaves the thread out. */
static bool find_thread(struct loader *loader, uint64_t pid, uint64_t tid, uint32_t *index)
{
    const struct profile_filter *filter = loader->filter;
    uint64_t current = map_get(&loader->current_threads, tid);
    *index = current ? (uint32_t)current - 1 : name_thread(loader, pid, tid, trace_text(""));
    follow_definitions(loader);
    if (loader->failed || (filter->pid && filter->pid != pid))
        return false;
    const char *name = profile_text(loader->profile, loader->profile->threads.items[*index].name);
    return !filter->thread || tid == loader->wanted_tid || strcmp(filter->thread, name) == 0;
}

/* How much of the span that ends at `*end` the filter keeps. Moves `*end` to the span's start. */
static uint64_t take_span(const struct loader *loader, uint64_t *end, uint64_t length)
{
    const struct profile_filter *filter = loader->filter;
    uint64_t origin = loader->profile->summary.first_time;
    uint64_t to = filter->to ? MIN(*end, origin + filter->to) : *end;
    *end -= MIN(length, *end);
    uint64_t from = filter->from ? MAX(*end, origin + filter->from) : *end;
    return to > from ? to - from : 0;
}

static struct profile_entry *entry_of(struct loader *loader, uint32_t thread, uint32_t node)
{
    struct profile *profile = loader->profile;
    uint64_t key = (uint64_t)thread << 32 | node;
    uint32_t index = INTERN(loader, &loader->entries, key, &profile->entries,
                            (struct profile_entry){.thread = thread, .node = node});
    return loader->failed ? &loader->discarded : &profile->entries.items[index];
}

/* A frame that stands for a state, not for code. */
static uint32_t state_node(struct loader *loader, uint32_t parent, const char *label,
                           enum trace_frame_kind kind)
{
    struct profile_function function = {.label = intern_text(loader, label), .kind = kind};
    struct profile_node node = {parent, intern_function(loader, function)};
    return intern_node(loader, node);
}

static void add_sample(struct loader *loader, const struct trace_record *record)
{
    const struct trace_sample *sample = &record->sample;
    uint32_t thread;
    uint64_t end = record->time + 1;
    if (!find_thread(loader, sample->pid, sample->tid, &thread) || !take_span(loader, &end, 1))
        return;
    struct profile_entry *entry =
        entry_of(loader, thread, node_of(loader, (uint32_t)sample->stack));
    entry->samples++;
    entry->value[MEASURE_CPU] += sample->weight;
}

static uint64_t thread_key(const struct profile_thread *thread)
{
    return thread->pid << 32 ^ thread->tid;
}

static struct running *running_of(struct loader *loader, uint32_t thread)
{
    uint64_t key = thread_key(&loader->profile->threads.items[thread]);
    uint32_t index = INTERN(loader, &loader->running_by_thread, key, &loader->running,
                            (struct running){.thread = thread});
    return loader->failed ? NULL : &loader->running.items[index];
}

static void add_wait(struct loader *loader, const struct trace_record *record)
{
    const struct trace_wait *wait = &record->wait;
    uint32_t thread;
    if (!find_thread(loader, wait->pid, wait->tid, &thread))
        return;
    uint64_t end = record->time - MIN(wait->age, record->time);
    uint64_t runnable = take_span(loader, &end, wait->runnable);
    uint64_t blocked = take_span(loader, &end, wait->blocked);
    struct running *running = running_of(loader, thread);
    if (running)
        running->time += take_span(loader, &end, wait->running);

    uint32_t node = blocked || runnable ? node_of(loader, (uint32_t)wait->stack) : 0;
    if (blocked)
        entry_of(loader, thread, node)->value[MEASURE_OFF_CPU] += blocked;
    if (runnable)
        entry_of(loader, thread,
                 state_node(loader, node, "[waiting for a CPU]_[k]", TRACE_FRAME_KERNEL))
            ->value[MEASURE_OFF_CPU] += runnable;
}

/* Samples say where a thread ran, but only the switches say exactly for how long. */
static void share_out_running_time(struct loader *loader)
{
    struct profile *profile = loader->profile;
    array_for_each(entry, &profile->entries) {
        struct running *running = running_of(loader, entry->thread);
        if (running)
            running->weight += entry->value[MEASURE_CPU];
    }
    array_for_each(entry, &profile->entries) {
        const struct running *running = running_of(loader, entry->thread);
        entry->value[MEASURE_WALL] = entry->value[MEASURE_OFF_CPU];
        if (running && running->weight)
            entry->value[MEASURE_WALL] += (uint64_t)((unsigned __int128)running->time *
                                                     entry->value[MEASURE_CPU] / running->weight);
    }
    array_for_each(running, &loader->running)
        if (running->time && !running->weight)
            entry_of(loader, running->thread,
                     state_node(loader, 0, "[running, never sampled]", TRACE_FRAME_NATIVE))
                ->value[MEASURE_WALL] += running->time;
}

static void add_up(struct loader *loader)
{
    struct profile *profile = loader->profile;
    if (profile->summary.off_cpu)
        share_out_running_time(loader);
    array_for_each(entry, &profile->entries) {
        profile->samples += entry->samples;
        for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
            profile->total[measure] += entry->value[measure];
    }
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
        else if (record.type == TRACE_WAIT)
            add_wait(&loader, &record);
        else if (record.type == TRACE_THREAD)
            name_thread(&loader, record.thread.pid, record.thread.tid, record.thread.name);
    }
    summary_finish(&profile->summary, reader);
    add_up(&loader);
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

const char *measure_name(enum measure measure)
{
    static const char *const names[MEASURE_COUNT] = {"cpu", "off-cpu", "wall"};
    return names[measure];
}

const char *profile_explain_empty(const struct profile *profile, enum measure measure)
{
    if (measure != MEASURE_CPU)
        return profile->summary.waits ? "no wait matches the filters" : "no thread waited";
    if (profile->summary.totals.samples)
        return "no sample matches the filters";
    if (profile->summary.waits)
        return "the trace has no CPU samples, but it has waits; try --measure off-cpu";
    if (profile->summary.totals.lost)
        return "every sample was lost; raise --ring-size";
    return "the trace has no samples: the target was idle, or ended within one sampling period; "
           "record for longer, or raise -F";
}
