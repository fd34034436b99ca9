#include "record/sink.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "base/text.h"
#include "merge/merge.h"
#include "os/thread.h"
#include "record/scribe.h"
#include "trace/codec.h"

#define GUARANTEED_QUEUE (256 * KIB)

enum item_kind {
    ITEM_SAMPLE,
    ITEM_WAIT,
    ITEM_RECORD,
    ITEM_TASK,
    ITEM_SNAPSHOT,
    ITEM_FLUSH,
    ITEM_SYNC,
    ITEM_CUT,
    ITEM_END,
};

/* A sample is followed by its kernel frames and its places; a record by its encoding; a snapshot by
 * its trace. */
struct item {
    enum item_kind kind;
    union {
        struct scribe_sample sample;
        struct module *module;
        struct sink_sync sync;
    };
};

/* There can be a million a second, so it is no larger than it has to be. */
struct task_item {
    enum item_kind kind;
    struct task_news news;
};

struct sink {
    struct sink_options options;
    /* Of one source: the merge has the budget and the hand-over that we need. */
    struct merge *queue;
    struct thread thread;
    struct scribe *scribe;
    /* The putting thread's. */
    struct buffer encoded;
    uint64_t dropped_events;
    uint64_t dropped_waits;
    uint64_t dropped_tasks;
    bool started;
    bool unpublished;
    atomic_uint_fast64_t known_lost;

    pthread_mutex_t lock;
    struct sink_progress progress;
};

/* A runtime that is slow to give its names must not cost others their samples. */
static bool is_half_full(void *context)
{
    struct sink *sink = context;
    return !merge_has_room(merge_source(sink->queue, 0),
                           MAX(sink->options.queue_limit, GUARANTEED_QUEUE) / 2);
}

static void write_sample(struct sink *sink, uint64_t time, struct item *item)
{
    struct stack_view *stack = &item->sample.stack;
    stack->naming = (struct naming){time - item->sample.late, is_half_full, sink};
    stack->kernel = (const uint64_t *)(item + 1);
    stack->user = (const struct place *)(stack->kernel + stack->kernel_count);
    (item->kind == ITEM_SAMPLE ? scribe_sample : scribe_wait)(sink->scribe, time, &item->sample);
    places_release(stack->user, stack->user_count);
    task_names_release(stack->task.names);
}

static void write_record(struct sink *sink, const struct item *item, size_t size)
{
    struct cursor in = cursor_over(item + 1, size - sizeof(*item));
    struct trace_record record;
    uint64_t clock = 0;
    if (trace_decode_record(&in, &record, &clock) == 1)
        scribe_record(sink->scribe, &record, item->module);
    module_release(item->module);
}

static void write_task(struct sink *sink, uint64_t time, const struct task_item *item)
{
    scribe_task(sink->scribe, time, &item->news);
    task_names_release(item->news.names);
}

static void report(struct sink *sink, bool done)
{
    struct sink_progress progress = scribe_progress(sink->scribe);
    progress.done = done;
    pthread_mutex_lock(&sink->lock);
    const struct sink_progress *before = &sink->progress;
    uint64_t full = sink->options.full_size;
    if (done || progress.status != before->status || progress.ticket != before->ticket ||
        progress.traces != before->traces || (full && progress.trace_bytes >= full))
        bell_ring(sink->options.bell);
    sink->progress = progress;
    pthread_mutex_unlock(&sink->lock);
}

static void write_item(struct sink *sink, const struct merge_record *next)
{
    struct item *item = next->data;
    switch (*(const enum item_kind *)next->data) {
    case ITEM_SAMPLE:
    case ITEM_WAIT:
        write_sample(sink, next->time, item);
        return;
    case ITEM_RECORD:
        write_record(sink, item, next->size);
        return;
    case ITEM_TASK:
        write_task(sink, next->time, next->data);
        return;
    case ITEM_SNAPSHOT:
        scribe_snapshot(sink->scribe, next->time, item + 1, next->size - sizeof(*item));
        break;
    case ITEM_FLUSH:
        scribe_flush(sink->scribe, next->time);
        break;
    case ITEM_SYNC:
        scribe_sync(sink->scribe, next->time, item->sync);
        break;
    case ITEM_CUT:
    case ITEM_END:
        scribe_close(sink->scribe, next->time);
        break;
    }
    report(sink, item->kind == ITEM_END);
}

static void *run(void *argument)
{
    struct sink *sink = argument;
    for (;; report(sink, false)) {
        merge_collect(sink->queue, true);
        for (struct merge_record next; merge_next(sink->queue, &next);) {
            write_item(sink, &next);
            if (*(const enum item_kind *)next.data == ITEM_END)
                return NULL;
        }
    }
}

int sink_create(const struct sink_options *options, struct sink **result)
{
    struct sink *sink = calloc(1, sizeof(*sink));
    if (!sink)
        return -ENOMEM;
    sink->options = *options;
    pthread_mutex_init(&sink->lock, NULL);
    struct merge_options queue = {1, options->budget, GUARANTEED_QUEUE,
                                  MAX(options->queue_limit, GUARANTEED_QUEUE)};
    int status = merge_create(&queue, &sink->queue);
    status = status ? status : scribe_create(options, &sink->scribe);
    status = status ? status : thread_start(&sink->thread, "rs-write", run, sink);
    if (status) {
        sink_destroy(sink);
        return status;
    }
    *result = sink;
    return 0;
}

static struct item *push(struct sink *sink, uint64_t time, enum item_kind kind, size_t extra,
                         enum sink_priority priority)
{
    struct merge_source *source = merge_source(sink->queue, 0);
    struct item *item = (priority == SINK_ALWAYS ? merge_push_always
                                                 : merge_push)(source, time, sizeof(*item) + extra);
    if (item)
        item->kind = kind;
    sink->unpublished = true;
    return item;
}

void sink_publish(struct sink *sink)
{
    if (!sink->unpublished)
        return;
    sink->unpublished = false;
    merge_publish(merge_source(sink->queue, 0), MERGE_IDLE);
    merge_wake(sink->queue);
}

/* Threads wait for these, so there is nothing to do but wait for memory. */
static struct item *push_surely(struct sink *sink, uint64_t time, enum item_kind kind)
{
    struct item *item;
    for (unsigned turns = 0; !(item = push(sink, time, kind, 0, SINK_ALWAYS));)
        shortage_wait(&turns);
    return item;
}

void sink_destroy(struct sink *sink)
{
    if (!sink)
        return;
    thread_join(&sink->thread);
    scribe_destroy(sink->scribe);
    merge_destroy(sink->queue);
    buffer_deinit(&sink->encoded);
    pthread_mutex_destroy(&sink->lock);
    free(sink);
}

struct sink_progress sink_progress(struct sink *sink)
{
    pthread_mutex_lock(&sink->lock);
    struct sink_progress progress = sink->progress;
    pthread_mutex_unlock(&sink->lock);
    progress.known_lost = sink->known_lost;
    return progress;
}

bool sink_has_room(struct sink *sink)
{
    return merge_has_room(merge_source(sink->queue, 0), sizeof(struct item));
}

static struct scribe_sample *push_stack(struct sink *sink, uint64_t time, enum item_kind kind,
                                        const struct rs_sample *sample,
                                        const struct user_stack *stack, enum sink_priority priority)
{
    size_t kernel_size = sample->kernel_frames * sizeof(uint64_t);
    size_t user_size = stack->count * sizeof(struct place);
    struct item *item = push(sink, time, kind, kernel_size + user_size, priority);
    if (!item)
        return NULL;
    item->sample = (struct scribe_sample){
        .pid = sample->pid,
        .tid = sample->tid,
        .late = time - sample->time,
        .stack = {.incomplete = stop_reason(stack->stop),
                  .user_count = stack->count,
                  .kernel_count = sample->kernel_frames,
                  .task = stack->task},
    };
    memcpy(item->sample.name, sample->name, sizeof(sample->name));
    memcpy(mempcpy(item + 1, sample_kernel_frames(sample), kernel_size), stack->places, user_size);
    places_hold(stack->places, stack->count);
    task_names_hold(stack->task.names);
    return &item->sample;
}

void sink_put_sample(struct sink *sink, uint64_t time, unsigned cpu, const struct rs_sample *sample,
                     enum trace_unwinder unwinder, const struct user_stack *stack)
{
    struct scribe_sample *queued =
        push_stack(sink, time, ITEM_SAMPLE, sample, stack, SINK_DROPPABLE);
    if (queued)
        queued->taken = (struct scribe_taken){cpu, unwinder, sample->sequence, sample->weight};
    else
        sink_note_lost(sink, 1);
}

void sink_note_lost(struct sink *sink, uint64_t samples)
{
    atomic_fetch_add_explicit(&sink->known_lost, samples, memory_order_relaxed);
}

void sink_put_wait(struct sink *sink, uint64_t time, const struct rs_sample *sample,
                   const struct user_stack *stack)
{
    const struct rs_wait *wait = sample_after_frames(sample);
    /* No later record would make up for a thread's last, or for where its time begins. */
    bool needed = (wait->last && !sink->options.destination->stalled_since) || !sink->started;
    struct scribe_sample *queued =
        push_stack(sink, time, ITEM_WAIT, sample, stack, needed ? SINK_ALWAYS : SINK_DROPPABLE);
    if (queued)
        queued->wait = *wait;
    else
        sink->dropped_waits++;
}

static bool try_record(struct sink *sink, const struct trace_record *record, struct module *module,
                       enum sink_priority priority)
{
    uint64_t clock = 0;
    if (sink->encoded.failed)
        buffer_deinit(&sink->encoded);
    sink->encoded.size = 0;
    trace_encode_record(&sink->encoded, record, &clock);
    struct item *item = sink->encoded.failed
                            ? NULL
                            : push(sink, record->time, ITEM_RECORD, sink->encoded.size, priority);
    if (!item)
        return false;
    item->module = module ? module_hold(module) : NULL;
    memcpy(item + 1, sink->encoded.data, sink->encoded.size);
    return true;
}

static bool push_record(struct sink *sink, const struct trace_record *record, struct module *module,
                        enum sink_priority priority)
{
    for (unsigned turns = 0; !try_record(sink, record, module, priority); shortage_wait(&turns))
        if (priority != SINK_ALWAYS)
            return false;
    return true;
}

static void admit(struct sink *sink, uint64_t time, enum sink_priority priority, const char *what,
                  uint64_t *count)
{
    struct trace_record lost = {
        .type = TRACE_LOST_EVENTS, .time = time, .lost_events = {trace_text(what), *count}};
    if (*count && push_record(sink, &lost, NULL, priority))
        *count = 0;
}

void sink_put_record(struct sink *sink, const struct trace_record *record, struct module *module,
                     enum sink_priority priority)
{
    admit(sink, record->time, priority, "events", &sink->dropped_events);
    admit(sink, record->time, priority, "waits", &sink->dropped_waits);
    admit(sink, record->time, priority, "tasks", &sink->dropped_tasks);
    sink->started |= record->type == TRACE_START;
    /* Counters are running totals, so a later one makes up for any that is dropped. */
    if (!push_record(sink, record, module, priority) && record->type != TRACE_COUNTERS)
        sink->dropped_events++;
}

void sink_put_task(struct sink *sink, uint64_t time, const struct task_news *news,
                   enum sink_share share)
{
    struct merge_source *source = merge_source(sink->queue, 0);
    size_t spare = MAX(sink->options.queue_limit, GUARANTEED_QUEUE) / (share == SINK_HALF ? 2 : 4);
    /* Where the budget is nearly spent, what every queue is guaranteed still has to be of use. */
    bool fits = merge_has_room(source, spare) ||
                (share != SINK_HALF && merge_queued(source) < GUARANTEED_QUEUE / 2) ||
                (share == SINK_BEYOND && !sink->options.destination->stalled_since &&
                 budget_has_room(sink->options.budget, sink->options.budget->limit / 8));
    struct task_item *item =
        fits ? merge_push_always(source, time, sizeof(*item) + task_labels_size(news->names.labels))
             : NULL;
    sink->dropped_tasks += !item;
    if (!item)
        return;
    *item = (struct task_item){ITEM_TASK, *news};
    task_names_hold(news->names);
    sink->unpublished = true;
}

void sink_put_snapshot(struct sink *sink, uint64_t time, const void *trace, size_t size)
{
    struct item *item =
        sink_has_room(sink) ? push(sink, time, ITEM_SNAPSHOT, size, SINK_ALWAYS) : NULL;
    if (item)
        memcpy(item + 1, trace, size);
    else
        sink->dropped_events++;
}

void sink_put_flush(struct sink *sink, uint64_t time)
{
    push(sink, time, ITEM_FLUSH, 0, SINK_DROPPABLE);
}

void sink_put_sync(struct sink *sink, uint64_t time, struct sink_sync sync)
{
    push_surely(sink, time, ITEM_SYNC)->sync = sync;
}

void sink_put_cut(struct sink *sink, uint64_t time)
{
    push_surely(sink, time, ITEM_CUT);
}

void sink_put_end(struct sink *sink, uint64_t time)
{
    push_surely(sink, time, ITEM_END);
    /* The thread cannot say that it is done, and be destroyed, until we have let go. */
    pthread_mutex_lock(&sink->lock);
    sink_publish(sink);
    pthread_mutex_unlock(&sink->lock);
}
