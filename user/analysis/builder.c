/* Adds up a stream's events into a profile. */
#include "analysis/builder_state.h"

#include <errno.h>

void profile_builder_destroy(struct profile_builder *builder)
{
    if (!builder)
        return;
    struct map *maps[] = {&builder->texts,   &builder->copies,  &builder->functions,
                          &builder->nodes,   &builder->lines,   &builder->wait_lines,
                          &builder->entries, &builder->wakeups, &builder->running_by_thread};
    for (size_t i = 0; i < COUNT_OF(maps); i++)
        map_deinit(maps[i]);
    array_free(&builder->running);
    array_free(&builder->function_of_frame);
    array_free(&builder->node_of_stack);
    array_free(&builder->node_of_path);
    array_free(&builder->is_known);
    free(builder);
}

int profile_builder_create(struct profile *profile, struct stream *stream,
                           struct profile_builder **result)
{
    struct profile_builder *builder = calloc(1, sizeof(*builder));
    if (!builder)
        return -ENOMEM;
    *builder = (struct profile_builder){.profile = profile, .stream = stream};
    builder_intern_text(builder, "");
    if (builder->failed || array_push(&profile->functions, (struct profile_function){0}) ||
        array_push(&profile->nodes, (struct profile_node){0}) ||
        array_push(&profile->lines, (struct profile_line){0})) {
        profile_builder_destroy(builder);
        return -ENOMEM;
    }
    *result = builder;
    return 0;
}

static uint64_t entry_key(uint32_t thread, uint32_t node, uint32_t line, uint32_t column)
{
    uint32_t identity[] = {thread, node, line, column};
    return line || column ? names_hash(identity, sizeof(identity)) : names_pair(thread, node);
}

/* Not valid after a failure. */
static uint32_t entry_of(struct profile_builder *builder, uint32_t thread, uint32_t node,
                         uint32_t line, uint32_t column)
{
    uint64_t key = entry_key(thread, node, line, column);
    return INTERN(
        builder->failed, &builder->entries, key, &builder->profile->entries,
        (struct profile_entry){.thread = thread, .node = node, .line = line, .column = column});
}

/*
 * A sample costs three cache misses: its node, its slot in the map, and its entry. Each step is
 * done for the whole batch, and asks for the next step's memory, so that the misses overlap.
 */
static void add_batch(struct profile_builder *builder)
{
    struct profile *profile = builder->profile;
    struct batched *end = builder->batch + builder->batch_size;
    builder->batch_size = 0;
    for (struct batched *sample = builder->batch; sample < end; sample++) {
        sample->node = builder->node_of_stack.items[sample->stack];
        map_prefetch(&builder->entries,
                     entry_key(sample->thread, sample->node, sample->line, sample->column));
    }
    for (struct batched *sample = builder->batch; sample < end; sample++) {
        sample->entry =
            entry_of(builder, sample->thread, sample->node, sample->line, sample->column);
        if (builder->failed)
            return;
        __builtin_prefetch(&profile->entries.items[sample->entry].sums);
    }
    for (const struct batched *sample = builder->batch; sample < end; sample++) {
        struct profile_entry *entry = &profile->entries.items[sample->entry];
        entry->sums.samples++;
        entry->sums.weight += sample->weight;
        entry->sums.wall_weight += sample->wall_weight;
        entry->squares += (double)sample->weight * (double)sample->weight;
        if (profile->timeline.max_buckets)
            timeline_add_sample(&profile->timeline, sample->entry, sample->time, sample->weight,
                                sample->wall_weight);
    }
}

/* Gives the stack its node, while the trace's ids still hold. Returns false after a failure. */
static bool know_stack(struct profile_builder *builder, uint64_t stack)
{
    const struct trace_definitions *definitions = builder->stream->locations.definitions;
    if (builder->generation != definitions->generation) {
        add_batch(builder);
        builder->node_of_stack.count = builder->is_known.count = 0;
        builder->generation = definitions->generation;
    }
    if (stack < builder->is_known.count && builder->is_known.items[stack])
        return true;
    builder->failed |= ZERO_EXTEND(&builder->node_of_stack, definitions->stacks.count) ||
                       ZERO_EXTEND(&builder->is_known, definitions->stacks.count);
    if (builder->failed)
        return false;
    builder_resolve_stack(builder, stack);
    builder->is_known.items[stack] = true;
    return true;
}

uint32_t profile_builder_node(struct profile_builder *builder, uint64_t stack)
{
    return know_stack(builder, stack) ? builder->node_of_stack.items[stack] : 0;
}

static void add_sample(struct profile_builder *builder, const struct stream_event *event)
{
    const struct trace_sample *sample = &event->record.sample;
    if (!know_stack(builder, sample->stack))
        return;
    __builtin_prefetch(&builder->node_of_stack.items[sample->stack]);
    bool has_lines = builder->profile->by_line || builder->profile->number_stack;
    builder->batch[builder->batch_size++] =
        (struct batched){.time = event->record.time,
                         .weight = sample->weight,
                         .wall_weight = event->with_waits ? sample->weight : 0,
                         .thread = event->thread,
                         .stack = (uint32_t)sample->stack,
                         .line = has_lines ? builder_line_of_sample(builder, sample->stack) : 0,
                         .column = event->column};
    if (builder->batch_size == BUILDER_BATCH_SIZE)
        add_batch(builder);
}

/* Time that no sample stands for goes to an entry of the main column. */
static void add_time(struct profile_builder *builder, uint32_t thread, uint32_t node, uint32_t line,
                     struct stream_span span, struct sums time)
{
    struct profile *profile = builder->profile;
    uint32_t entry = entry_of(builder, thread, node, line, MEASURE_MAIN_COLUMN);
    if (builder->failed)
        return;
    sums_add(&profile->entries.items[entry].sums, &time);
    if (profile->timeline.max_buckets)
        timeline_add_span(&profile->timeline, entry, span, time);
}

static struct running *running_of(struct profile_builder *builder, uint32_t thread)
{
    const struct stream_thread *known = &builder->stream->threads.items[thread];
    uint64_t identity[] = {builder->stream->processes.items[known->process].boot, known->pid,
                           known->tid};
    uint64_t key = names_hash(identity, sizeof(identity));
    uint32_t index = INTERN(builder->failed, &builder->running_by_thread, key, &builder->running,
                            (struct running){.thread = thread});
    return builder->failed ? &builder->discarded : &builder->running.items[index];
}

static void add_running(struct profile_builder *builder, const struct stream_event *event)
{
    struct running *running = running_of(builder, event->thread);
    if (!stream_span_length(event->running))
        return;
    running->span.start =
        running->span.end ? MIN(running->span.start, event->running.start) : event->running.start;
    running->span.end = MAX(running->span.end, event->running.end);
    running->time += stream_span_length(event->running) - event->unsampled;
    running->unsampled += event->unsampled;
}

static void add_sample_as_running(struct profile_builder *builder, const struct stream_event *event)
{
    uint64_t end = event->record.time;
    add_running(builder, &(struct stream_event){
                             .thread = event->thread,
                             .running = {end - MIN(event->record.sample.weight, end), end}});
}

static void add_wakeup(struct profile_builder *builder, const struct stream_event *event,
                       uint32_t node)
{
    const struct trace_wait *wait = &event->record.wait;
    int64_t waker = wait->interrupt ? WAKER_INTERRUPT : WAKER_UNKNOWN;
    if (!wait->interrupt && wait->waker_tid)
        waker = stream_thread(builder->stream, wait->waker_pid, wait->waker_tid);
    const struct stream *stream = builder->stream;
    uint64_t parties[] = {stream_thread_identity(stream, event->thread),
                          waker < 0 ? (uint64_t)waker
                                    : stream_thread_identity(stream, (uint32_t)waker)};
    uint64_t pair = names_hash(parties, sizeof(parties));
    uint64_t key = names_hash((uint64_t[]){pair, node}, 2 * sizeof(uint64_t));
    uint32_t index =
        INTERN(builder->failed, &builder->wakeups, key, &builder->profile->wakeups,
               (struct profile_wakeup){
                   .thread = event->thread, .node = node, .waker = waker, .pair = pair});
    if (builder->failed)
        return;
    builder->profile->wakeups.items[index].count += wait->count;
    builder->profile->wakeups.items[index].blocked += stream_span_length(event->blocked);
}

static void add_wait(struct profile_builder *builder, const struct stream_event *event)
{
    /* Entries are numbered in the trace's order, wherever the reading started. */
    add_batch(builder);
    add_running(builder, event);
    uint64_t blocked = stream_span_length(event->blocked);
    uint64_t runnable = stream_span_length(event->runnable);
    uint64_t stack = event->record.wait.stack;
    uint32_t node = blocked || runnable ? profile_builder_node(builder, stack) : 0;
    if (blocked)
        add_time(builder, event->thread, node, builder_line_of_wait(builder, stack), event->blocked,
                 (struct sums){.waited = blocked});
    if (blocked && builder->profile->with_wakeups && !event->span.task)
        add_wakeup(builder, event, node);
    if (runnable) {
        node = builder_state_node(builder, node, "[waiting for a CPU]_[k]", TRACE_FRAME_KERNEL);
        uint32_t line = builder->profile->number_stack ? builder_line_of_wait(builder, stack) : 0;
        add_time(builder, event->thread, node, line, event->runnable,
                 (struct sums){.waited = runnable});
    }
}

static void add_to_tasks(struct profile_builder *builder, const struct stream_event *event)
{
    const struct trace_record *record = &event->record;
    uint64_t stack = record->type == TRACE_SAMPLE ? record->sample.stack
                     : record->type == TRACE_WAIT ? record->wait.stack
                                                  : 0;
    task_kinds_add(&builder->profile->tasks, builder->stream, event,
                   stack ? profile_builder_node(builder, stack) : 0);
}

static int builder_status(const struct profile_builder *builder)
{
    return builder->failed || builder->profile->timeline.failed || builder->profile->tasks.failed ||
                   builder->stream->locations.failed
               ? -ENOMEM
               : 0;
}

int profile_builder_add(struct profile_builder *builder, const struct stream_event *event)
{
    const struct trace_record *record = &event->record;
    struct timeline *timeline = &builder->profile->timeline;
    timeline->origin = builder->stream->summary.first_time + builder->stream->series.range.from;
    if (builder->profile->with_tasks)
        add_to_tasks(builder, event);
    if (record->type == TRACE_SAMPLE && event->as_running)
        add_sample_as_running(builder, event);
    if (record->type == TRACE_SAMPLE)
        add_sample(builder, event);
    else if (record->type == TRACE_WAIT)
        add_wait(builder, event);
    else if (record->type == TRACE_LOST && timeline->max_buckets &&
             stream_covers(builder->stream, record->time))
        timeline_add_lost(timeline, record->time, record->lost.count);
    return builder_status(builder);
}

/* Samples say where a thread ran, but only the switches say exactly for how long. */
static void share_out_running_time(struct profile_builder *builder)
{
    struct profile *profile = builder->profile;
    array_for_each(entry, &profile->entries)
        running_of(builder, entry->thread)->weight += entry->sums.wall_weight;
    const struct stream *stream = builder->stream;
    for (uint32_t thread = 0; thread < stream->threads.count; thread++)
        if (stream->threads.items[thread].weight_left_out)
            running_of(builder, thread)->weight += stream->threads.items[thread].weight_left_out;
    array_for_each(entry, &profile->entries) {
        const struct running *running = running_of(builder, entry->thread);
        entry->sums.running =
            measure_share(running->time, entry->sums.wall_weight, running->weight);
    }
    array_for_each(running, &builder->running) {
        uint64_t time = running->unsampled + (running->weight ? 0 : running->time);
        if (!time || stream->filter.focus.names.count)
            continue;
        uint32_t node =
            builder_state_node(builder, 0, "[running, never sampled]", TRACE_FRAME_NATIVE);
        add_time(builder, running->thread, node, 0, running->span, (struct sums){.running = time});
    }
}

static void finish_timeline(struct profile_builder *builder)
{
    struct profile *profile = builder->profile;
    const struct summary_range *range = &builder->stream->series.range;
    uint64_t end = profile->summary.last_time;
    timeline_reach(&profile->timeline,
                   range->to ? MIN(end, profile->summary.first_time + range->to - 1) : end);
    timeline_finish(&profile->timeline);
    if (summary_has_waits(&profile->summary))
        profile_share_out_over_time(profile);
}

int profile_builder_move_entries(struct profile_builder *builder, struct profile *other)
{
    add_batch(builder);
    array_for_each(entry, &builder->profile->entries)
        builder->failed |= array_push(&other->entries, *entry) != 0;
    builder->profile->entries.count = 0;
    map_deinit(&builder->entries);
    return builder_status(builder);
}

int profile_builder_finish(struct profile_builder *builder)
{
    struct profile *profile = builder->profile;
    add_batch(builder);
    builder->failed |= profile_take_measures(profile, builder->stream) != 0;
    profile->summary = builder->stream->summary;
    builder->stream->summary = (struct summary){0};
    builder->failed |= profile_check_range(profile) != 0;
    if (profile_builder_name_threads(builder) == 0)
        builder_name_source_files(builder);
    task_kinds_finish(&profile->tasks);
    if (summary_has_waits(&profile->summary))
        share_out_running_time(builder);
    if (profile->timeline.max_buckets)
        finish_timeline(builder);
    profile_add_up_measures(profile);
    return builder_status(builder);
}
