#include "output/queue.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/shares.h"
#include "base/shortage.h"
#include "base/text.h"
#include "merge/merge.h"
#include "os/thread.h"
#include "trace/codec.h"

#define GUARANTEED_QUEUE (256 * KIB)

/* More kinds of entry than all the sources have. */
#define MAX_ENTRY_TYPES 16

enum item_kind {
    ITEM_ENTRY,
    ITEM_RECORD,
    ITEM_SNAPSHOT,
    ITEM_FLUSH,
    ITEM_SYNC,
    ITEM_CUT,
    ITEM_END,
};

/*
 * An entry is followed by its values and, if it has a stack, by a thread_stack, its kernel frames
 * and its user frames. A record is followed by its encoding, a snapshot by its trace, and a sync by
 * a queue_sync.
 */
struct item {
    enum item_kind kind;
    bool has_stack;
    bool is_droppable;
    union {
        const struct entry_type *type;
        struct module *module;
    };
};

/*
 * Something that is kept for each type of entry, in the order in which the types were first seen.
 */
struct by_type {
    const struct entry_type *type;
    union {
        uint64_t dropped;
        void *state;
    };
};

struct queue {
    struct queue_options options;
    /* A merge of one source, since that has the budget and the hand-over that a queue needs. */
    struct merge *items;
    struct thread thread;

    /* The queue's own thread's. */
    struct encoder *encoder;
    struct by_type states[MAX_ENTRY_TYPES];
    atomic_size_t droppable_written; /* bytes; the putting thread reads it too */

    /* The putting thread's. */
    struct buffer encoded;
    uint64_t dropped_records;
    size_t droppable_put; /* bytes */
    struct by_type drops[MAX_ENTRY_TYPES];
    bool started;
    bool unpublished;

    atomic_uint_fast64_t known_lost;
    pthread_mutex_t lock; /* guards `progress` */
    struct queue_progress progress;
};

static struct by_type *find_type(struct by_type *list, const struct entry_type *type)
{
    size_t i = 0;
    while (i + 1 < MAX_ENTRY_TYPES && list[i].type && list[i].type != type)
        i++;
    list[i].type = type;
    return &list[i];
}

/* A runtime that is slow to give its names must not cost others their samples. */
static bool is_half_full(void *context)
{
    struct queue *queue = context;
    return !merge_has_room(merge_source(queue->items, 0),
                           MAX(queue->options.queue_limit, GUARANTEED_QUEUE) / 2);
}

static void *state_for(struct queue *queue, const struct entry_type *type)
{
    struct by_type *kept = find_type(queue->states, type);
    for (unsigned turns = 0; !kept->state; shortage_wait(&turns)) {
        kept->state = calloc(1, type->state_size);
        if (kept->state)
            break;
    }
    return kept->state;
}

static void write_entry(struct queue *queue, uint64_t time, struct item *item)
{
    const struct entry_type *type = item->type;
    struct entry entry = {.time = time, .values = item + 1};
    if (type->state_size)
        entry.state = state_for(queue, type);
    if (item->has_stack) {
        struct thread_stack *stack = (void *)((char *)(item + 1) + type->values_size);
        struct stack_view *frames = &stack->frames;
        frames->naming = (struct naming){time - stack->late, is_half_full, queue};
        frames->kernel = (const uint64_t *)(stack + 1);
        frames->user = (const struct code_address *)(frames->kernel + frames->kernel_count);
        entry.stack = stack;
    }
    type->write(queue->encoder, &entry);
    if (type->release_values)
        type->release_values(entry.values);
    if (entry.stack) {
        code_addresses_release(entry.stack->frames.user, entry.stack->frames.user_count);
        task_names_release(entry.stack->frames.task.names);
    }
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
    if (item->is_droppable)
        atomic_fetch_add_explicit(&queue->droppable_written, next->size, memory_order_relaxed);
    switch (item->kind) {
    case ITEM_ENTRY:
        write_entry(queue, next->time, item);
        return;
    case ITEM_RECORD:
        write_record(queue, item, next->size);
        return;
    case ITEM_SNAPSHOT:
        encoder_snapshot(queue->encoder, next->time, item + 1, next->size - sizeof(*item));
        break;
    case ITEM_FLUSH:
        encoder_flush(queue->encoder, next->time);
        break;
    case ITEM_SYNC:
        encoder_sync(queue->encoder, next->time, *(const struct queue_sync *)(item + 1));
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
    if (status == 0)
        status = encoder_create(options, &queue->encoder);
    if (status == 0)
        status = thread_start(&queue->thread, "rs-write", run, queue);
    if (status) {
        queue_destroy(queue);
        return status;
    }
    *result = queue;
    return 0;
}

/* For the priorities that do not depend on the item's size. */
static bool lets_in(struct queue *queue, enum queue_priority priority)
{
    struct merge_source *source = merge_source(queue->items, 0);
    struct budget *budget = queue->options.budget;
    size_t limit = MAX(queue->options.queue_limit, GUARANTEED_QUEUE);
    if (priority == QUEUE_HALF)
        return merge_has_room(source, limit / 2);
    /* Where the budget is nearly spent, what every queue is guaranteed still has to be of use. */
    if (merge_has_room(source, limit / 4) || merge_queued(source) < GUARANTEED_QUEUE / 2)
        return true;
    return priority == QUEUE_BEYOND && !queue->options.storage->stalled_since &&
           budget_has_room(budget, share_headroom(budget->limit, SHARE_QUEUES));
}

/*
 * A flood of lesser items can fill the queue while the budget has room, which then runs out.
 * Samples still have what every queue is guaranteed.
 */
static struct item *reserve_droppable(struct queue *queue, uint64_t time, size_t size)
{
    struct merge_source *source = merge_source(queue->items, 0);
    struct item *item = merge_push(source, time, size);
    if (item || queue->droppable_put - queue->droppable_written + size > GUARANTEED_QUEUE / 2)
        return item;
    return merge_push_always(source, time, size);
}

static struct item *reserve(struct queue *queue, uint64_t time, size_t size,
                            enum queue_priority priority)
{
    struct merge_source *source = merge_source(queue->items, 0);
    if (priority == QUEUE_DROPPABLE)
        return reserve_droppable(queue, time, size);
    return priority == QUEUE_ALWAYS || lets_in(queue, priority)
               ? merge_push_always(source, time, size)
               : NULL;
}

static struct item *push(struct queue *queue, uint64_t time, enum item_kind kind, size_t extra,
                         enum queue_priority priority)
{
    if (priority == QUEUE_UNLESS_STALLED)
        priority = queue->options.storage->stalled_since ? QUEUE_DROPPABLE : QUEUE_ALWAYS;
    struct item *item = reserve(queue, time, sizeof(*item) + extra, priority);
    if (item) {
        *item = (struct item){.kind = kind, .is_droppable = priority == QUEUE_DROPPABLE};
        queue->droppable_put += item->is_droppable ? sizeof(*item) + extra : 0;
    }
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

/* For an item that another thread waits for, so that there is nothing to do but wait for memory. */
static struct item *push_surely(struct queue *queue, uint64_t time, enum item_kind kind,
                                size_t extra)
{
    for (unsigned turns = 0;; shortage_wait(&turns)) {
        struct item *item = push(queue, time, kind, extra, QUEUE_ALWAYS);
        if (item)
            return item;
    }
}

void queue_destroy(struct queue *queue)
{
    if (!queue)
        return;
    thread_join(&queue->thread);
    for (struct by_type *kept = queue->states; kept < queue->states + MAX_ENTRY_TYPES; kept++) {
        if (kept->state && kept->type->deinit_state)
            kept->type->deinit_state(kept->state);
        free(kept->state);
    }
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
    return merge_has_room(merge_source(queue->items, 0),
                          sizeof(struct item) + sizeof(struct thread_stack));
}

void *queue_put_entry(struct queue *queue, uint64_t time, const struct entry_type *type,
                      size_t extra, enum queue_priority priority)
{
    struct item *item = push(queue, time, ITEM_ENTRY, type->values_size + extra, priority);
    if (!item) {
        find_type(queue->drops, type)->dropped++;
        return NULL;
    }
    item->type = type;
    return item + 1;
}

void *queue_put_stack(struct queue *queue, uint64_t time, const struct entry_type *type,
                      const struct rs_stack_event *event, const struct user_stack *stack,
                      enum queue_priority priority)
{
    size_t kernel_size = event->kernel_frames * sizeof(uint64_t);
    size_t user_size = stack->count * sizeof(struct code_address);
    /* What comes before the start record says where the trace's own counts begin. */
    char *values =
        queue_put_entry(queue, time, type, sizeof(struct thread_stack) + kernel_size + user_size,
                        queue->started ? priority : QUEUE_ALWAYS);
    if (!values)
        return NULL;
    ((struct item *)values)[-1].has_stack = true;
    struct thread_stack *copy = (void *)(values + type->values_size);
    *copy = (struct thread_stack){
        .pid = event->header.pid,
        .tid = event->header.tid,
        .late = time - event->header.time,
        .frames = {.incomplete = stop_reason(stack->stop),
                   .user_count = stack->count,
                   .kernel_count = event->kernel_frames,
                   .task = stack->task},
    };
    memcpy(copy->name, event->name, sizeof(event->name));
    memcpy(mempcpy(copy + 1, stack_event_kernel_frames(event), kernel_size), stack->frames,
           user_size);
    code_addresses_hold(stack->frames, stack->count);
    task_names_hold(stack->task.names);
    return values;
}

static void write_sample(struct encoder *encoder, const struct entry *entry)
{
    encoder_sample(encoder, entry->time, entry->stack, entry->values);
}

/* It has no name, since the gap in a CPU's numbers counts a sample that is dropped. */
static const struct entry_type sample_entry = {.values_size = sizeof(struct sample_values),
                                               .write = write_sample};

void queue_put_sample(struct queue *queue, uint64_t time, const struct rs_stack_event *event,
                      const struct user_stack *stack, const struct sample_values *values)
{
    struct sample_values *queued =
        queue_put_stack(queue, time, &sample_entry, event, stack, QUEUE_DROPPABLE);
    if (queued)
        *queued = *values;
    else
        queue_note_lost(queue, 1);
}

void queue_note_lost(struct queue *queue, uint64_t samples)
{
    atomic_fetch_add_explicit(&queue->known_lost, samples, memory_order_relaxed);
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

static void report_dropped(struct queue *queue, uint64_t time, enum queue_priority priority,
                           const char *what, uint64_t *count)
{
    struct trace_record lost = {
        .type = TRACE_LOST_EVENTS, .time = time, .lost_events = {trace_text(what), *count}};
    if (*count && push_record(queue, &lost, NULL, priority))
        *count = 0;
}

static void report_all_dropped(struct queue *queue, uint64_t time, enum queue_priority priority)
{
    report_dropped(queue, time, priority, "events", &queue->dropped_records);
    for (struct by_type *drops = queue->drops;
         drops < queue->drops + MAX_ENTRY_TYPES && drops->type; drops++)
        if (drops->type->name)
            report_dropped(queue, time, priority, drops->type->name, &drops->dropped);
}

void queue_put_record(struct queue *queue, const struct trace_record *record, struct module *module,
                      enum queue_priority priority)
{
    report_all_dropped(queue, record->time, priority);
    queue->started |= record->type == TRACE_START;
    /* Counters are running totals, so a later one makes up for any that is dropped. */
    if (!push_record(queue, record, module, priority) && record->type != TRACE_COUNTERS)
        queue->dropped_records++;
}

void queue_put_snapshot(struct queue *queue, uint64_t time, const void *trace, size_t size)
{
    struct item *item =
        queue_has_room(queue) ? push(queue, time, ITEM_SNAPSHOT, size, QUEUE_ALWAYS) : NULL;
    if (item)
        memcpy(item + 1, trace, size);
    else
        queue->dropped_records++;
}

void queue_put_flush(struct queue *queue, uint64_t time)
{
    push(queue, time, ITEM_FLUSH, 0, QUEUE_DROPPABLE);
}

void queue_put_sync(struct queue *queue, uint64_t time, struct queue_sync sync)
{
    *(struct queue_sync *)(push_surely(queue, time, ITEM_SYNC, sizeof(sync)) + 1) = sync;
}

void queue_put_cut(struct queue *queue, uint64_t time)
{
    report_all_dropped(queue, time, QUEUE_ALWAYS);
    push_surely(queue, time, ITEM_CUT, 0);
}

void queue_put_end(struct queue *queue, uint64_t time)
{
    report_all_dropped(queue, time, QUEUE_ALWAYS);
    push_surely(queue, time, ITEM_END, 0);
    /* The thread cannot say that it is done, and be destroyed, until we have let go. */
    pthread_mutex_lock(&queue->lock);
    queue_publish(queue);
    pthread_mutex_unlock(&queue->lock);
}
