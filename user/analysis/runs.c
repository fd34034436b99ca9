#include "analysis/runs.h"

#include "base/text.h"

#define SHORTEST_RUN (20 * NS_PER_MS)
#define FEWEST_SAMPLES 4
/* A thread that has no sample for this many periods, and for SHORTEST_RUN, has stopped running. */
#define PERIODS_IN_GAP 8

#define RUNGS 16
#define FRAMES_IN_RUNG 4

/*
 * A stack's node at every FRAMES_IN_RUNG-th depth; its own, beyond its end. Two of these show where
 * two stacks part, for far fewer cache misses than a walk from their leaves.
 */
struct runs_ladder {
    uint32_t nodes[RUNGS];
};

/* It stands also for the callers of `node`, up to the node of the open run before it. */
struct open_run {
    uint32_t node;
    uint64_t start;
    uint64_t seen_before; /* the thread's `seen` at the start */
};

struct runs_thread {
    ARRAY(struct open_run) open; /* from the outermost; the last is of the latest stack */
    struct runs_ladder ladder;   /* of the latest stack */
    uint64_t end;                /* of the latest sample or wait */
    uint64_t seen;
    uint64_t period; /* of the latest sample */
};

void runs_deinit(struct runs *runs)
{
    array_for_each(thread, &runs->threads)
        array_free(&thread->open);
    array_free(&runs->threads);
    array_free(&runs->all);
    array_free(&runs->ladders);
    array_free(&runs->ladder_of_node);
}

size_t runs_bytes(const struct runs *runs)
{
    return array_bytes(&runs->all) + array_bytes(&runs->threads) + array_bytes(&runs->ladders) +
           array_bytes(&runs->ladder_of_node);
}

static int compare_calls(const struct run *a, const struct run *b)
{
    return COMPARE(a->thread, b->thread) ?: COMPARE(a->node, b->node);
}

static int compare_runs(const void *left, const void *right)
{
    const struct run *a = left;
    const struct run *b = right;
    return compare_calls(a, b) ?: COMPARE(b->seen, a->seen) ?: COMPARE(a->when.start, b->when.start);
}

/* Of sorted runs, keeps the `most` longest of each call. */
static void keep_longest(struct runs *runs, size_t most)
{
    struct run *kept = runs->all.items;
    struct run *longest = NULL;
    array_for_each(run, &runs->all) {
        if (longest && compare_calls(longest, run) != 0)
            longest = NULL;
        if (run->seen >= runs->shortest && (!longest || (size_t)(kept - longest) < most)) {
            longest = longest ? longest : kept;
            *kept++ = *run;
        } else if (longest) {
            longest->dropped += stream_span_length(run->when) + run->dropped;
        }
    }
    runs->all.count = (size_t)(kept - runs->all.items);
}

static void make_room(struct runs *runs)
{
    array_sort(&runs->all, compare_runs);
    for (size_t most = runs->max_runs / 2; runs->all.count > runs->max_runs / 2; most /= 2) {
        if (most == 0)
            runs->shortest = 2 * MIN(MAX(runs->shortest, SHORTEST_RUN), UINT64_MAX / 2) + 1;
        keep_longest(runs, MAX(most, 1));
    }
}

static void keep(struct runs *runs, struct run run)
{
    if (run.seen < runs->shortest)
        return;
    runs->failed |= array_push(&runs->all, run) != 0;
    if (runs->all.count >= runs->max_runs)
        make_room(runs);
}

static struct open_run close_innermost(struct runs *runs, struct runs_thread *thread)
{
    struct open_run open = thread->open.items[--thread->open.count];
    uint64_t seen = thread->seen - open.seen_before;
    if (seen >= SHORTEST_RUN && seen / FEWEST_SAMPLES >= thread->period)
        keep(runs, (struct run){.thread = (uint32_t)(thread - runs->threads.items),
                                .node = open.node,
                                .when = {open.start, thread->end},
                                .seen = seen});
    return open;
}

static uint32_t innermost(const struct runs_thread *thread)
{
    return thread->open.count ? thread->open.items[thread->open.count - 1].node : 0;
}

/* A caller's index is lower than its callees'. */
static uint32_t common_caller(const struct profile *profile, uint32_t a, uint32_t b)
{
    while (a != b) {
        uint32_t lower = MIN(a, b);
        a = profile->nodes.items[MAX(a, b)].parent;
        b = lower;
    }
    return a;
}

static struct runs_ladder ladder_of(struct runs *runs, const struct profile *profile, uint32_t node)
{
    if (runs->ladder_of_node.items[node])
        return runs->ladders.items[runs->ladder_of_node.items[node] - 1];
    struct runs_ladder ladder;
    uint32_t at = node;
    for (uint32_t rung = RUNGS; rung > 0; rung--) {
        while (profile->nodes.items[at].depth > rung * FRAMES_IN_RUNG)
            at = profile->nodes.items[at].parent;
        ladder.nodes[rung - 1] = at;
    }
    runs->failed |= array_push(&runs->ladders, ladder) != 0;
    if (!runs->failed)
        runs->ladder_of_node.items[node] = (uint32_t)runs->ladders.count;
    return ladder;
}

/* Returns the innermost call that the thread's latest stack shares with its next. */
static uint32_t step_to(struct runs *runs, struct runs_thread *thread,
                        const struct profile *profile, uint32_t node)
{
    struct runs_ladder before = thread->ladder;
    thread->ladder = ladder_of(runs, profile, node);
    for (size_t rung = 0; thread->open.count && rung < RUNGS; rung++)
        if (before.nodes[rung] != thread->ladder.nodes[rung])
            return common_caller(profile, before.nodes[rung], thread->ladder.nodes[rung]);
    return common_caller(profile, innermost(thread), node);
}

static void enter(struct runs *runs, struct runs_thread *thread, const struct profile *profile,
                  uint32_t node, struct stream_span when)
{
    uint32_t common = step_to(runs, thread, profile, node);
    struct open_run closed = {0};
    while (innermost(thread) > common)
        closed = close_innermost(runs, thread);
    closed.node = common;
    if (innermost(thread) != common)
        runs->failed |= array_push(&thread->open, closed) != 0;
    struct open_run opened = {node, when.start, thread->seen};
    if (node != common)
        runs->failed |= array_push(&thread->open, opened) != 0;
    thread->seen += stream_span_length(when);
    thread->end = when.end;
}

static void end_at_gap(struct runs *runs, struct runs_thread *thread, uint64_t until,
                       bool has_waits)
{
    uint64_t gap = until - thread->end;
    if (!thread->end || gap < SHORTEST_RUN || gap / PERIODS_IN_GAP < thread->period)
        return;
    while (thread->open.count)
        close_innermost(runs, thread);
    if (!has_waits)
        keep(runs, (struct run){.thread = (uint32_t)(thread - runs->threads.items),
                                .when = {thread->end, until},
                                .seen = gap});
}

static void add_step(struct runs *runs, const struct profile *profile, struct runs_step step)
{
    struct runs_thread *thread = &runs->threads.items[step.thread];
    if (step.is_sample)
        thread->period = stream_span_length(step.when);
    step.when.start = MAX(step.when.start, MAX(thread->end, profile->timeline.origin));
    if (step.when.start > step.when.end)
        return;
    end_at_gap(runs, thread, step.when.start, step.has_waits);
    enter(runs, thread, profile, step.node, step.when);
}

/* The whole batch's ladders are asked for first, so that their cache misses overlap. */
static void add_batch(struct runs *runs, const struct profile *profile)
{
    const struct runs_step *end = runs->batch + runs->batch_size;
    runs->batch_size = 0;
    runs->failed |= ZERO_EXTEND(&runs->ladder_of_node, profile->nodes.count) != 0;
    for (const struct runs_step *step = runs->batch; !runs->failed && step < end; step++) {
        uint32_t ladder = runs->ladder_of_node.items[step->node];
        if (!ladder)
            continue;
        __builtin_prefetch(&runs->ladders.items[ladder - 1].nodes[0]);
        __builtin_prefetch(&runs->ladders.items[ladder - 1].nodes[RUNGS - 1]);
    }
    for (const struct runs_step *step = runs->batch; !runs->failed && step < end; step++)
        add_step(runs, profile, *step);
}

/* The time that a sample stands for; 0 if its event says nothing of time. */
static uint64_t period_of(const struct stream *stream, const struct stream_event *event)
{
    const struct summary *summary = &stream->summary;
    const struct measure *measure = &summary->declared.events.items[summary->file.event].measure;
    if (measure_is_time(measure))
        return event->record.sample.weight;
    return measure->frequency ? NS_PER_SECOND / measure->frequency : 0;
}

/* Empty for a record of several brief waits, whose times are not exact, and for a task's wait. */
static struct stream_span span_of(const struct stream *stream, const struct stream_event *event)
{
    const struct trace_record *record = &event->record;
    if (record->type == TRACE_SAMPLE && event->column == MEASURE_MAIN_COLUMN)
        return (struct stream_span){record->time - MIN(record->time, period_of(stream, event)),
                                    record->time};
    if (record->type != TRACE_WAIT || record->wait.count != 1 || event->span.task)
        return (struct stream_span){0};
    if (!stream_span_length(event->blocked))
        return event->runnable;
    return (struct stream_span){event->blocked.start,
                                event->blocked.end + stream_span_length(event->runnable)};
}

void runs_add(struct runs *runs, const struct stream *stream, struct profile_builder *builder,
              const struct profile *profile, const struct stream_event *event)
{
    struct stream_span when = span_of(stream, event);
    if (!stream_span_length(when))
        return;
    while (!runs->failed && runs->threads.count <= event->thread)
        runs->failed = array_push(&runs->threads, (struct runs_thread){0}) != 0;
    bool is_sample = event->record.type == TRACE_SAMPLE;
    uint64_t stack = is_sample ? event->record.sample.stack : event->record.wait.stack;
    runs->batch[runs->batch_size++] =
        (struct runs_step){event->thread, profile_builder_node(builder, stack), when, is_sample,
                           stream->summary.file.off_cpu};
    if (runs->batch_size == RUNS_BATCH_SIZE)
        add_batch(runs, profile);
}

void runs_finish(struct runs *runs, const struct profile *profile)
{
    add_batch(runs, profile);
    array_for_each(thread, &runs->threads)
        while (thread->open.count)
            close_innermost(runs, thread);
}
