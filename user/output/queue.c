#include "output/queue.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "base/text.h"
#include "merge/merge.h"
#include "os/thread.h"
#include "output/encoder.h"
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
        struct encoder_sample sample;
        struct module *module;
        struct queue_sync sync;
    };
};

/* There can be a million a second, so it is no larger than it has to be. */
struct task_item {
    enum item_kind kind;
    struct task_news news;
};

struct queue {
    struct queue_options options;
    /* Of one source: the merge has the budget and the hand-over that we need. */
    struct merge *items;
    struct thread thread;
    struct encoder *encoder;
    /* The putting thread's. */
    struct buffer encoded;
    uint64_t dropped_events;
    uint64_t dropped_waits;
    uint64_t dropped_tasks;
    bool started;
    bool unpublished;
    atomic_uint_fast64_t known_lost;

    pthread_mutex_t lock;
    struct queue_progress progress;
};

/* A runtime that is slow to give its names must not cost others their samples. */
static bool is_half_full(void *context)
{
    struct queue *queue = context;
    return !merge_has_room(merge_source(queue->items, 0),
                           MAX(queue->options.queue_limit, GUARANTEED_QUEUE) / 2);
}

static void write_sample(struct queue *queue, uint64_t time, struct item *item)
{
    struct stack_view *stack = &item->sample.stack;
    stack->naming = (struct naming){time - item->sample.late, is_half_full, queue};
    stack->kernel = (const uint64_t *)(item + 1);
    stack->user = (const struct code_address *)(stack->kernel + stack->kernel_count);
    (item->kind == ITEM_SAMPLE ? encoder_sample : encoder_wait)(queue->encoder, time,
                                                                &item->sample);
    code_addresses_release(stack->user, stack->user_count);
    task_names_release(stack->task.names);
}

static void write_record(struct queue *queue, const struct item *item, size_t size)
{
    struct cursor in = cursor_over(item + 1, size - sizeof(*item));
    struct trace_record record;
    uint64_t clock = 0;
    if (trace_decode_record(&in, &record, &clock) == 1)
        encoder_record(queue->encoder, &record, item->module);
    module_release(item->module);
}

static void write_task(struct queue *queue, uint64_t time, const struct task_item *item)
{
    encoder_task(queue->encoder, time, &item->news);
    task_names_release(item->news.names);
}

static void report(struct queue *queue, bool done)
{
    struct queue_progress progress = encoder_progress(queue->encoder);
    progress.done = done;
    pthread_mutex_lock(&queue->lock);
    const struct queue_progress *before = &queue->progress;
    uint64_t full = queue->options.full_size;
    if (done || progress.status != before->status || progress.ticket != before->ticket ||
        progress.traces != before->traces || (full && progress.trace_bytes >= full))
        wakeup_ring(queue->options.wakeup);
    queue->progress = progress;
    pthread_mutex_unlock(&queue->lock);
}

static void write_item(struct queue *queue, const struct merge_record *next)
{
    struct item *item = next->data;
    switch (*(const enum item_kind *)next->data) {
    case ITEM_SAMPLE:
    case ITEM_WAIT:
        write_sample(queue, next->time, item);
        return;
    case ITEM_RECORD:
        write_record(queue, item, next->size);
        return;
    case ITEM_TASK:
        write_task(queue, next->time, next->data);
        return;
    case ITEM_SNAPSHOT:
        encoder_snapshot(queue->encoder, next->time, item + 1, next->size - sizeof(*item));
        break;
    case ITEM_FLUSH:
        encoder_flush(queue->encoder, next->time);
        break;
    case ITEM_SYNC:
        encoder_sync(queue->encoder, next->time, item->sync);
        break;
    case ITEM_CUT:
    case ITEM_END:
        encoder_close(queue->encoder, next->time);
        break;
    }
    report(queue, item->kind == ITEM_END);
}

static void *run(void *argument)
{
    struct queue *queue = argument;
    for (;; report(queue, false)) {
        merge_collect(queue->items, true);
        for (struct merge_record next; merge_next(queue->items, &next);) {
            write_item(queue, &next);
            if (*(const enum item_kind *)next.data == ITEM_END)
                return NULL;
        }
    }
}

int queue_create(const struct queue_options *options, struct queue **result)
{
    struct queue *queue = calloc(1, sizeof(*queue));
    if (!queue)
        return -ENOMEM;
    queue->options = *options;
    pthread_mutex_init(&queue->lock, NULL);
    struct merge_options items = {1, options->budget, GUARANTEED_QUEUE,
                                  MAX(options->queue_limit, GUARANTEED_QUEUE)};
    int status = merge_create(&items, &queue->items);
    status = status ? status : encoder_create(options, &queue->encoder);
    status = status ? status : thread_start(&queue->thread, "rs-write", run, queue);
    if (status) {
        queue_destroy(queue);
        return status;
    }
    *result = queue;
    return 0;
}

static struct item *push(struct queue *queue, uint64_t time, enum item_kind kind, size_t extra,
                         enum queue_priority priority)
{
    struct merge_source *source = merge_source(queue->items, 0);
    struct item *item = (priority == QUEUE_ALWAYS ? merge_push_always : merge_push)(
        source, time, sizeof(*item) + extra);
    if (item)
        item->kind = kind;
    queue->unpublished = true;
    return item;
}

void queue_publish(struct queue *queue)
{
    if (!queue->unpublished)
        return;
    queue->unpublished = false;
    merge_publish(merge_source(queue->items, 0), MERGE_IDLE);
    merge_wake(queue->items);
}

/* Threads wait for these, so there is nothing to do but wait for memory. */
static struct item *push_surely(struct queue *queue, uint64_t time, enum item_kind kind)
{
    struct item *item;
    for (unsigned turns = 0; !(item = push(queue, time, kind, 0, QUEUE_ALWAYS));)
        shortage_wait(&turns);
    return item;
}

void queue_destroy(struct queue *queue)
{
    if (!queue)
        return;
    thread_join(&queue->thread);
    encoder_destroy(queue->encoder);
    merge_destroy(queue->items);
    buffer_deinit(&queue->encoded);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

struct queue_progress queue_progress(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    struct queue_progress progress = queue->progress;
    pthread_mutex_unlock(&queue->lock);
    progress.known_lost = queue->known_lost;
    return progress;
}

bool queue_has_room(struct queue *queue)
{
    return merge_has_room(merge_source(queue->items, 0), sizeof(struct item));
}

static struct encoder_sample *push_stack(struct queue *queue, uint64_t time, enum item_kind kind,
                                         const struct rs_sample *sample,
                                         const struct user_stack *stack,
                                         enum queue_priority priority)
{
    size_t kernel_size = sample->kernel_frames * sizeof(uint64_t);
    size_t user_size = stack->count * sizeof(struct code_address);
    struct item *item = push(queue, time, kind, kernel_size + user_size, priority);
    if (!item)
        return NULL;
    item->sample = (struct encoder_sample){
        .pid = sample->pid,
        .tid = sample->tid,
        .late = time - sample->time,
        .stack = {.incomplete = stop_reason(stack->stop),
                  .user_count = stack->count,
                  .kernel_count = sample->kernel_frames,
                  .task = stack->task},
    };
    memcpy(item->sample.name, sample->name, sizeof(sample->name));
    memcpy(mempcpy(item + 1, sample_kernel_frames(sample), kernel_size), stack->frames, user_size);
    code_addresses_hold(stack->frames, stack->count);
    task_names_hold(stack->task.names);
    return &item->sample;
}

void queue_put_sample(struct queue *queue, uint64_t time, unsigned cpu,
                      const struct rs_sample *sample, enum trace_unwinder unwinder,
                      const struct user_stack *stack)
{
    struct encoder_sample *queued =
        push_stack(queue, time, ITEM_SAMPLE, sample, stack, QUEUE_DROPPABLE);
    if (queued)
        queued->taken = (struct encoder_taken){cpu, unwinder, sample->sequence, sample->weight};
    else
        queue_note_lost(queue, 1);
}

void queue_note_lost(struct queue *queue, uint64_t samples)
{
    atomic_fetch_add_explicit(&queue->known_lost, samples, memory_order_relaxed);
}

void queue_put_wait(struct queue *queue, uint64_t time, const struct rs_sample *sample,
                    const struct user_stack *stack)
{
    const struct rs_wait *wait = sample_after_frames(sample);
    /* No later record would make up for a thread's last, or for where its time begins. */
    bool needed = (wait->last && !queue->options.storage->stalled_since) || !queue->started;
    struct encoder_sample *queued =
        push_stack(queue, time, ITEM_WAIT, sample, stack, needed ? QUEUE_ALWAYS : QUEUE_DROPPABLE);
    if (queued)
        queued->wait = *wait;
    else
        queue->dropped_waits++;
}

static bool try_record(struct queue *queue, const struct trace_record *record,
                       struct module *module, enum queue_priority priority)
{
    uint64_t clock = 0;
    if (queue->encoded.failed)
        buffer_deinit(&queue->encoded);
    queue->encoded.size = 0;
    trace_encode_record(&queue->encoded, record, &clock);
    struct item *item = queue->encoded.failed
                            ? NULL
                            : push(queue, record->time, ITEM_RECORD, queue->encoded.size, priority);
    if (!item)
        return false;
    item->module = module ? module_hold(module) : NULL;
    memcpy(item + 1, queue->encoded.data, queue->encoded.size);
    return true;
}

static bool push_record(struct queue *queue, const struct trace_record *record,
                        struct module *module, enum queue_priority priority)
{
    for (unsigned turns = 0; !try_record(queue, record, module, priority); shortage_wait(&turns))
        if (priority != QUEUE_ALWAYS)
            return false;
    return true;
}

static void admit(struct queue *queue, uint64_t time, enum queue_priority priority,
                  const char *what, uint64_t *count)
{
    struct trace_record lost = {
        .type = TRACE_LOST_EVENTS, .time = time, .lost_events = {trace_text(what), *count}};
    if (*count && push_record(queue, &lost, NULL, priority))
        *count = 0;
}

void queue_put_record(struct queue *queue, const struct trace_record *record, struct module *module,
                      enum queue_priority priority)
{
    admit(queue, record->time, priority, "events", &queue->dropped_events);
    admit(queue, record->time, priority, "waits", &queue->dropped_waits);
    admit(queue, record->time, priority, "tasks", &queue->dropped_tasks);
    queue->started |= record->type == TRACE_START;
    /* Counters are running totals, so a later one makes up for any that is dropped. */
    if (!push_record(queue, record, module, priority) && record->type != TRACE_COUNTERS)
        queue->dropped_events++;
}

void queue_put_task(struct queue *queue, uint64_t time, const struct task_news *news,
                    enum queue_share share)
{
    struct merge_source *source = merge_source(queue->items, 0);
    size_t spare =
        MAX(queue->options.queue_limit, GUARANTEED_QUEUE) / (share == QUEUE_HALF ? 2 : 4);
    /* Where the budget is nearly spent, what every queue is guaranteed still has to be of use. */
    bool fits = merge_has_room(source, spare) ||
                (share != QUEUE_HALF && merge_queued(source) < GUARANTEED_QUEUE / 2) ||
                (share == QUEUE_BEYOND && !queue->options.storage->stalled_since &&
                 budget_has_room(queue->options.budget, queue->options.budget->limit / 8));
    struct task_item *item =
        fits ? merge_push_always(source, time, sizeof(*item) + task_labels_size(news->names.labels))
             : NULL;
    queue->dropped_tasks += !item;
    if (!item)
        return;
    *item = (struct task_item){ITEM_TASK, *news};
    task_names_hold(news->names);
    queue->unpublished = true;
}

void queue_put_snapshot(struct queue *queue, uint64_t time, const void *trace, size_t size)
{
    struct item *item =
        queue_has_room(queue) ? push(queue, time, ITEM_SNAPSHOT, size, QUEUE_ALWAYS) : NULL;
    if (item)
        memcpy(item + 1, trace, size);
    else
        queue->dropped_events++;
}

void queue_put_flush(struct queue *queue, uint64_t time)
{
    push(queue, time, ITEM_FLUSH, 0, QUEUE_DROPPABLE);
}

void queue_put_sync(struct queue *queue, uint64_t time, struct queue_sync sync)
{
    push_surely(queue, time, ITEM_SYNC)->sync = sync;
}

void queue_put_cut(struct queue *queue, uint64_t time)
{
    push_surely(queue, time, ITEM_CUT);
}

void queue_put_end(struct queue *queue, uint64_t time)
{
    push_surely(queue, time, ITEM_END);
    /* The thread cannot say that it is done, and be destroyed, until we have let go. */
    pthread_mutex_lock(&queue->lock);
    queue_publish(queue);
    pthread_mutex_unlock(&queue->lock);
}
