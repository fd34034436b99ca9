#include "record/sink.h"

#include <errno.h>

#include "base/cleanup.h"
#include "merge/merge.h"
#include "os/clock.h"
#include "os/thread.h"
#include "record/scribe.h"
#include "trace/codec.h"

#define GUARANTEED_QUEUE (256 * KIB)

enum item_kind {
    ITEM_SAMPLE,
    ITEM_WAIT,
    ITEM_RECORD,
    ITEM_FLUSH,
    ITEM_END,
    ITEM_ABANDON,
};

/* A sample is followed by its kernel frames and its places; a record by its encoding. */
struct item {
    enum item_kind kind;
    union {
        struct scribe_sample sample;
        struct module *module;
    };
};

struct sink {
    struct merge
        *queue; /* of one source: the merge has the budget and the hand-over that we need */
    struct thread thread;
    int bell;
    struct scribe *scribe;
    /* The putting thread's. */
    struct buffer encoded;
    uint64_t dropped_events;
    bool unpublished;
    atomic_bool ended;

    pthread_mutex_t lock;
    struct sink_progress progress;
};

static void write_sample(struct sink *sink, uint64_t time, struct item *item)
{
    struct stack_view *stack = &item->sample.stack;
    stack->kernel = (const uint64_t *)(item + 1);
    stack->user = (const struct place *)(stack->kernel + stack->kernel_count);
    (item->kind == ITEM_SAMPLE ? scribe_sample : scribe_wait)(sink->scribe, time, &item->sample);
    places_release(stack->user, stack->user_count);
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

static void report(struct sink *sink, bool done)
{
    struct sink_progress progress = scribe_progress(sink->scribe);
    progress.done = done;
    pthread_mutex_lock(&sink->lock);
    bool news = done || progress.status != sink->progress.status;
    sink->progress = progress;
    pthread_mutex_unlock(&sink->lock);
    if (news)
        bell_ring(sink->bell);
}

static void *run(void *argument)
{
    struct sink *sink = argument;
    for (bool done = false; !done; report(sink, done)) {
        merge_collect(sink->queue, true);
        for (struct merge_record next; !done && merge_next(sink->queue, &next);) {
            struct item *item = next.data;
            if (item->kind == ITEM_SAMPLE || item->kind == ITEM_WAIT)
                write_sample(sink, next.time, item);
            else if (item->kind == ITEM_RECORD)
                write_record(sink, item, next.size);
            else if (item->kind == ITEM_FLUSH)
                scribe_flush(sink->scribe, next.time);
            else if (item->kind == ITEM_END)
                scribe_close(sink->scribe);
            done = item->kind == ITEM_END || item->kind == ITEM_ABANDON;
        }
    }
    return NULL;
}

int sink_create(const struct sink_options *options, struct sink **result)
{
    struct sink *sink = calloc(1, sizeof(*sink));
    if (!sink)
        return -ENOMEM;
    pthread_mutex_init(&sink->lock, NULL);
    struct merge_options queue = {1, options->budget, GUARANTEED_QUEUE, options->queue_limit};
    sink->bell = bell_create();
    int status = MIN(sink->bell, 0);
    status = status ? status : merge_create(&queue, &sink->queue);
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

static void put_last(struct sink *sink, uint64_t time, enum item_kind kind)
{
    while (!push(sink, time, kind, 0, SINK_ALWAYS))
        clock_sleep(NS_PER_MS);
    sink_publish(sink);
    sink->ended = true;
}

void sink_destroy(struct sink *sink)
{
    if (!sink)
        return;
    if (sink->thread.running && !sink->ended)
        put_last(sink, MERGE_IDLE, ITEM_ABANDON);
    thread_join(&sink->thread);
    scribe_destroy(sink->scribe);
    merge_destroy(sink->queue);
    buffer_deinit(&sink->encoded);
    cleanup_close(&sink->bell);
    pthread_mutex_destroy(&sink->lock);
    free(sink);
}

int sink_fd(const struct sink *sink)
{
    return sink->bell;
}

struct sink_progress sink_progress(struct sink *sink)
{
    pthread_mutex_lock(&sink->lock);
    struct sink_progress progress = sink->progress;
    pthread_mutex_unlock(&sink->lock);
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
                  .kernel_count = sample->kernel_frames},
    };
    memcpy(item->sample.name, sample->name, sizeof(sample->name));
    memcpy(mempcpy(item + 1, sample_kernel_frames(sample), kernel_size), stack->places, user_size);
    places_hold(stack->places, stack->count);
    return &item->sample;
}

bool sink_put_sample(struct sink *sink, uint64_t time, unsigned cpu, const struct rs_sample *sample,
                     enum trace_unwinder unwinder, const struct user_stack *stack)
{
    struct scribe_sample *queued =
        push_stack(sink, time, ITEM_SAMPLE, sample, stack, SINK_DROPPABLE);
    if (queued)
        queued->taken = (struct scribe_taken){cpu, unwinder, sample->sequence, sample->weight};
    return queued;
}

bool sink_put_wait(struct sink *sink, uint64_t time, const struct rs_sample *sample,
                   const struct user_stack *stack)
{
    const struct rs_wait *wait = sample_after_frames(sample);
    /* No later record would make up for a thread's last at the stop. */
    struct scribe_sample *queued =
        push_stack(sink, time, ITEM_WAIT, sample, stack, wait->last ? SINK_ALWAYS : SINK_DROPPABLE);
    if (queued)
        queued->wait = *wait;
    return queued;
}

static bool push_record(struct sink *sink, const struct trace_record *record, struct module *module,
                        enum sink_priority priority)
{
    uint64_t clock = 0;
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

static void admit_drops(struct sink *sink, uint64_t time, enum sink_priority priority)
{
    struct trace_record lost = {.type = TRACE_LOST_EVENTS,
                                .time = time,
                                .lost_events = {trace_text("events"), sink->dropped_events}};
    if (sink->dropped_events && push_record(sink, &lost, NULL, priority))
        sink->dropped_events = 0;
}

void sink_put_record(struct sink *sink, const struct trace_record *record, struct module *module,
                     enum sink_priority priority)
{
    admit_drops(sink, record->time, priority);
    /* Counters are running totals, so a later one makes up for any that is dropped. */
    if (!push_record(sink, record, module, priority) && record->type != TRACE_COUNTERS)
        sink->dropped_events++;
}

void sink_put_flush(struct sink *sink, uint64_t time)
{
    push(sink, time, ITEM_FLUSH, 0, SINK_DROPPABLE);
}

void sink_put_end(struct sink *sink, uint64_t time)
{
    put_last(sink, time, ITEM_END);
}
