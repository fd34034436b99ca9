#include "record/dispatch.h"

#include <errno.h>

#include "os/thread.h"
#include "record/tracker.h"
#include "stacks/parked.h"
#include "trace/codec.h"

/* Records between hand-overs, so that the sinks have work while a backlog is cleared. */
#define BATCH 4096

struct dispatch {
    struct engine *engine;
    struct thread thread;
    struct binary_cache binaries;
    struct tables tables;
    struct tracker tracker;
    struct parked parked;
    struct user_stack stack;
};

static enum trace_unwinder unwinder_of(const struct rs_sample *sample, enum rs_unwind mode)
{
    if (sample->stop == RS_STOP_NO_STACK)
        return TRACE_UNWINDER_NONE;
    if (sample->has_copy)
        return TRACE_UNWINDER_USER;
    return mode == RS_UNWIND_FP ? TRACE_UNWINDER_FRAME_POINTER : TRACE_UNWINDER_KERNEL;
}

/* Leaves the result in dispatch->stack. */
static void finish(struct dispatch *dispatch, const struct rs_sample *sample, bool update_tables)
{
    struct process *process = tracker_sampled(&dispatch->tracker, sample);
    struct user_stack *stack = &dispatch->stack;
    stack->count = 0;
    stack->stop = sample->user_frames ? RS_STOP_MAPPINGS_LOST : sample->stop;
    struct finish_context context = {dispatch->engine->modules, &dispatch->binaries,
                                     update_tables ? &dispatch->tables : NULL};
    if (process && sample->user_frames)
        finish_stack(&context, process, sample, stack);
}

static void on_ring_record(struct dispatch *dispatch, const struct merge_record *record)
{
    struct engine *engine = dispatch->engine;
    const struct rs_sample *sample = record->data;
    const struct subscriber *subscriber = dispatch->tracker.subscribers[sample->slot];
    if (!subscriber)
        return;
    enum rs_unwind mode = subscriber->settings.unwind;
    /* Only a stack that BPF has just walked says what the kernel's table lacks now. */
    bool fresh = sample->kind != RS_RECORD_WAIT && record->source < engine->sizes.cpu_count;
    struct user_stack *stack = &dispatch->stack;
    finish(dispatch, sample, fresh && mode == RS_UNWIND_AUTO);

    if (sample->kind == RS_RECORD_SAMPLE) {
        if (!sink_put_sample(subscriber->sink, record->time, record->source, sample,
                             unwinder_of(sample, mode), stack))
            ++*engine_dropped(engine, sample->slot, record->source);
    } else if (sample->kind == RS_RECORD_WAIT_STACK) {
        parked_put(&dispatch->parked, sample->tid, (unsigned)sample->sequence,
                   fresh ? sample->time : 0, stack);
    } else {
        const struct rs_wait *wait = sample_after_frames(sample);
        if (sample->stop == RS_STOP_SENT_EARLIER)
            parked_get(&dispatch->parked, sample->tid, wait, stack);
        if (!sink_put_wait(subscriber->sink, record->time, sample, stack))
            engine->dropped_waits++;
        if (wait->exited)
            parked_drop_thread(&dispatch->parked, sample->tid);
    }
}

static void on_flush(struct dispatch *dispatch, uint64_t time)
{
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        if (dispatch->tracker.subscribers[slot])
            sink_put_flush(dispatch->tracker.subscribers[slot]->sink, time);
    tracker_sweep(&dispatch->tracker);
    module_cache_sweep(dispatch->engine->modules);
    tables_sweep(&dispatch->tables, &dispatch->binaries);
}

static void on_counters(struct dispatch *dispatch, struct sink *sink, const struct message *message,
                        uint64_t time)
{
    struct trace_record record = {
        .type = TRACE_COUNTERS, .time = time, .counters = message->counters.values};
    /* Every sample has been through both queues by now. */
    if (message->counters.final)
        record.counters.queue_full =
            *engine_dropped(dispatch->engine, message->slot, (unsigned)record.counters.cpu);
    sink_put_record(sink, &record, NULL, message->counters.final ? SINK_ALWAYS : SINK_DROPPABLE);
}

static void on_record(struct sink *sink, const struct message *message, uint64_t time)
{
    struct cursor in = cursor_over(message + 1, message->record_size);
    struct trace_record record;
    uint64_t clock = 0;
    if (trace_decode_record(&in, &record, &clock) != 1)
        return;
    record.time = time;
    sink_put_record(sink, &record, NULL, SINK_ALWAYS);
}

static void on_message(struct dispatch *dispatch, const struct message *message, uint64_t time)
{
    struct tracker *tracker = &dispatch->tracker;
    struct subscriber *subscriber = tracker->subscribers[message->slot];
    switch (message->kind) {
    case MESSAGE_NOTICE:
        tracker_notice(tracker, message);
        module_release(message->notice.module);
        break;
    case MESSAGE_FLUSH:
        on_flush(dispatch, time);
        break;
    case MESSAGE_COUNTERS:
        if (subscriber)
            on_counters(dispatch, subscriber->sink, message, time);
        break;
    case MESSAGE_ATTACH:
        tracker->subscribers[message->slot] = message->subscriber;
        break;
    case MESSAGE_RECORD:
        on_record(subscriber->sink, message, time);
        break;
    case MESSAGE_FACTS:
        tracker_facts(tracker, message->slot, message->facts);
        process_facts_destroy(message->facts);
        break;
    case MESSAGE_DETACH:
        tracker_detach(tracker, message->slot);
        if (subscriber->waits)
            parked_clear(&dispatch->parked);
        sink_put_end(subscriber->sink, time);
        subscriber->detached = true;
        break;
    }
}

static void publish_all(const struct dispatch *dispatch)
{
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        if (dispatch->tracker.subscribers[slot])
            sink_publish(dispatch->tracker.subscribers[slot]->sink);
}

static void *run(void *argument)
{
    struct dispatch *dispatch = argument;
    struct merge *merge = dispatch->engine->merge;
    for (;; publish_all(dispatch)) {
        merge_collect(merge, true);
        struct merge_record record;
        for (size_t count = 1; merge_next(merge, &record); count++) {
            uint8_t kind = *(const uint8_t *)record.data;
            dispatch->tracker.time = record.time;
            dispatch->tracker.late = record.late;
            if (kind == MESSAGE_QUIT)
                return NULL;
            if (kind < MESSAGE_NOTICE)
                on_ring_record(dispatch, &record);
            else
                on_message(dispatch, record.data, record.time);
            if (count % BATCH == 0)
                publish_all(dispatch);
        }
    }
}

int dispatch_create(struct engine *engine, struct dispatch **result)
{
    struct dispatch *dispatch = calloc(1, sizeof(*dispatch));
    if (!dispatch)
        return -ENOMEM;
    dispatch->engine = engine;
    dispatch->binaries =
        (struct binary_cache){.budget = &engine->budget, .limit = engine->budget.limit / 3};
    dispatch->tracker = (struct tracker){.engine = engine, .tables = &dispatch->tables};
    int status = tables_init(&dispatch->tables, engine->kernel, &engine->sizes);
    status = status ? status : thread_start(&dispatch->thread, "rs-dispatch", run, dispatch);
    if (status) {
        dispatch_destroy(dispatch);
        return status;
    }
    *result = dispatch;
    return 0;
}

void dispatch_join(struct dispatch *dispatch)
{
    thread_join(&dispatch->thread);
}

void dispatch_destroy(struct dispatch *dispatch)
{
    if (!dispatch)
        return;
    parked_clear(&dispatch->parked);
    tracker_deinit(&dispatch->tracker);
    tables_deinit(&dispatch->tables);
    binary_cache_deinit(&dispatch->binaries);
    free(dispatch);
}
