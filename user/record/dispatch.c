#include "record/dispatch.h"

#include <errno.h>

#include "base/cleanup.h"
#include "os/thread.h"
#include "record/task_source.h"
#include "record/tasks.h"
#include "trace/codec.h"

/* Records between hand-overs, so that the sinks have work while a backlog is cleared. */
#define BATCH 4096

struct dispatch {
    struct engine *engine;
    struct thread thread;
    struct binary_cache binaries;
    struct tables tables;
    struct tracker tracker;
    struct tasks tasks;
    struct runtimes *runtimes; /* may be NULL */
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
                                     update_tables ? &dispatch->tables : NULL, dispatch->runtimes};
    if (process && sample->user_frames)
        finish_stack(&context, process, sample, stack);
}

/* Those of this CPU's samples up to `taken` that have not come never will. */
static void note_gap(const struct tracker *tracker, struct subscriber *subscriber, uint64_t cpu,
                     uint64_t taken)
{
    uint64_t *seen = &subscriber->seen[cpu].taken;
    if (taken <= *seen)
        return;
    subscriber->lost += taken - *seen;
    for_each_bit(outlet, subscriber->outlets)
        sink_note_lost(tracker->sinks[outlet], taken - *seen);
    *seen = taken;
}

static void on_sample(struct dispatch *dispatch, struct subscriber *subscriber,
                      const struct merge_record *record)
{
    const struct rs_sample *sample = record->data;
    struct trace_counters *seen = &subscriber->seen[record->source];
    /* Only a late sample can find its number used up, and it has been counted as lost. */
    if (sample->sequence <= seen->taken)
        return;
    note_gap(&dispatch->tracker, subscriber, record->source, sample->sequence - 1);
    seen->taken = sample->sequence;
    finish(dispatch, sample, subscriber->unwind == RS_UNWIND_AUTO);
    /* A late sample may be from before the thread's last event. */
    tasks_join(&dispatch->tasks, sample, sample->time, &dispatch->stack);
    atomic_fetch_add_explicit(&subscriber->by_stop[dispatch->stack.stop], 1, memory_order_relaxed);
    watch_sample(&subscriber->watch, sample->pid, sample->weight);
    for_each_bit(outlet, subscriber->outlets)
        sink_put_sample(dispatch->tracker.sinks[outlet], record->time, record->source, sample,
                        unwinder_of(sample, subscriber->unwind), &dispatch->stack);
}

static void on_wait(struct dispatch *dispatch, struct subscriber *subscriber,
                    const struct merge_record *record)
{
    const struct rs_sample *sample = record->data;
    struct user_stack *stack = &dispatch->stack;
    /* Only a stack that BPF has just walked says what the kernel's table lacks now. */
    bool fresh =
        sample->kind == RS_RECORD_WAIT_STACK && record->source < dispatch->engine->sizes.cpu_count;
    finish(dispatch, sample, fresh && subscriber->unwind == RS_UNWIND_AUTO);
    if (sample->kind == RS_RECORD_WAIT_STACK) {
        parked_put(&subscriber->parked, sample->tid, (unsigned)sample->sequence,
                   fresh ? sample->time : 0, stack);
        return;
    }
    const struct rs_wait *wait = sample_after_frames(sample);
    if (sample->stop == RS_STOP_SENT_EARLIER)
        parked_get(&subscriber->parked, sample->tid, wait, stack);
    /* Waits that were added together may have been in any task. */
    uint64_t start = wait->count > 1 ? 0 : wait->end - wait->runnable - wait->blocked;
    tasks_join(&dispatch->tasks, sample, start, stack);
    for_each_bit(outlet, subscriber->outlets)
        sink_put_wait(dispatch->tracker.sinks[outlet], record->time, sample, stack);
    if (wait->exited)
        parked_drop_thread(&subscriber->parked, sample->tid);
}

static void on_ring_record(struct dispatch *dispatch, const struct merge_record *record)
{
    const struct rs_sample *sample = record->data;
    struct subscriber *subscriber = dispatch->tracker.subscribers[sample->slot];
    if (sample->kind == RS_RECORD_PYTHON_CODE)
        runtimes_take_code(dispatch->runtimes, sample);
    if (sample->kind == RS_RECORD_CGROUP)
        tracker_change_cgroup(&dispatch->tracker, sample);
    if (!subscriber || sample->kind == RS_RECORD_PYTHON_CODE || sample->kind == RS_RECORD_CGROUP)
        return;
    if (sample->kind == RS_RECORD_SAMPLE)
        on_sample(dispatch, subscriber, record);
    else if (sample->kind != RS_RECORD_DEATH)
        on_wait(dispatch, subscriber, record);
    else if (tracker_death(&dispatch->tracker, sample) &&
             watch_death(&subscriber->watch, (pid_t)sample->pid, (int)sample->weight))
        bell_ring(dispatch->engine->bell);
}

static void on_flush(struct dispatch *dispatch, uint64_t time)
{
    struct tracker *tracker = &dispatch->tracker;
    for_each_bit(outlet, tracker->outlets)
        sink_put_flush(tracker->sinks[outlet], time);
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        if (tracker->subscribers[slot] && watch_tick(&tracker->subscribers[slot]->watch, time))
            bell_ring(dispatch->engine->bell);
    tasks_sweep(&dispatch->tasks);
    tracker_sweep(tracker);
    runtimes_sweep(dispatch->runtimes);
    module_cache_sweep(dispatch->engine->modules);
    tables_sweep(&dispatch->tables, &dispatch->binaries);
}

static void on_counters(const struct tracker *tracker, struct subscriber *subscriber,
                        const struct message *message)
{
    const struct trace_counters *counters = &message->counters;
    note_gap(tracker, subscriber, counters->cpu, counters->taken);
    subscriber->seen[counters->cpu].ring_full = counters->ring_full;
    struct trace_record record = {
        .type = TRACE_COUNTERS, .time = tracker->time, .counters = *counters};
    for_each_bit(outlet, subscriber->outlets)
        sink_put_record(tracker->sinks[outlet], &record, NULL,
                        message->outlets >> outlet & 1 ? SINK_ALWAYS : SINK_DROPPABLE);
}

static void on_throttled(const struct tracker *tracker, const struct subscriber *subscriber,
                         const struct message *message)
{
    struct trace_record record = {
        .type = TRACE_THROTTLED, .time = tracker->time, .throttled = message->throttled};
    for_each_bit(outlet, subscriber ? subscriber->outlets : 0)
        sink_put_record(tracker->sinks[outlet], &record, NULL, SINK_DROPPABLE);
}

static void on_open(struct tracker *tracker, unsigned outlet, const struct message *message)
{
    struct subscriber *subscriber = tracker->subscribers[message->slot];
    tracker->sinks[outlet] = message->sink;
    tracker->outlets |= message->outlets;
    subscriber->outlets |= message->outlets;
    /* Counters before its start record tell a trace where its own counts begin. */
    for (unsigned cpu = 0; cpu < tracker->engine->sizes.cpu_count; cpu++) {
        struct trace_record record = {
            .type = TRACE_COUNTERS, .time = tracker->time, .counters = subscriber->seen[cpu]};
        record.counters.cpu = cpu;
        if (record.counters.taken)
            sink_put_record(message->sink, &record, NULL, SINK_ALWAYS);
    }
}

static void on_close(struct tracker *tracker, unsigned outlet, const struct message *message)
{
    tracker_forget(tracker, message->outlets);
    tracker->outlets &= ~message->outlets;
    tracker->subscribers[message->slot]->outlets &= ~message->outlets;
    sink_put_end(TAKE(tracker->sinks[outlet]), tracker->time);
}

static void on_record(struct sink *sink, const struct message *message, uint64_t time)
{
    struct cursor in = cursor_over(message + 1, message->size);
    struct trace_record record;
    uint64_t clock = 0;
    if (trace_decode_record(&in, &record, &clock) != 1)
        return;
    record.time = time;
    sink_put_record(sink, &record, NULL, SINK_ALWAYS);
}

static void on_outlet_message(struct tracker *tracker, unsigned outlet,
                              const struct message *message)
{
    struct sink *sink = tracker->sinks[outlet];
    switch (message->kind) {
    case MESSAGE_OPEN:
        on_open(tracker, outlet, message);
        break;
    case MESSAGE_RECORD:
        on_record(sink, message, tracker->time);
        break;
    case MESSAGE_SNAPSHOT:
        sink_put_snapshot(sink, tracker->time, message + 1, message->size);
        break;
    case MESSAGE_SYNC:
        sink_put_sync(sink, tracker->time, message->sync);
        break;
    case MESSAGE_CUT:
        tracker_forget(tracker, message->outlets);
        sink_put_cut(sink, tracker->time);
        break;
    case MESSAGE_CLOSE:
        on_close(tracker, outlet, message);
        break;
    }
}

static void on_message(struct dispatch *dispatch, const struct message *message, uint64_t time)
{
    struct tracker *tracker = &dispatch->tracker;
    struct subscriber *subscriber = tracker->subscribers[message->slot];
    switch (message->kind) {
    case MESSAGE_NOTICE:
        tracker_notice(tracker, message);
        tasks_notice(&dispatch->tasks, message);
        if (message->notice.module)
            runtimes_foresee(dispatch->runtimes, message->notice.module);
        module_release(message->notice.module);
        break;
    case MESSAGE_FLUSH:
        on_flush(dispatch, time);
        break;
    case MESSAGE_ATTACH:
        tracker->subscribers[message->slot] = message->subscriber;
        break;
    case MESSAGE_COUNTERS:
        if (subscriber)
            on_counters(tracker, subscriber, message);
        break;
    case MESSAGE_THROTTLED:
        on_throttled(tracker, subscriber, message);
        break;
    case MESSAGE_RESTART:
        subscriber->unwind = message->restart.unwind;
        tasks_restart(&dispatch->tasks, message->slot, message->restart.async);
        parked_clear(&subscriber->parked);
        watch_restart(&subscriber->watch, time);
        break;
    case MESSAGE_DETACH:
        tracker->subscribers[message->slot] = NULL;
        tasks_restart(&dispatch->tasks, message->slot, false);
        parked_clear(&subscriber->parked);
        subscriber->detached = true;
        bell_ring(dispatch->engine->bell);
        break;
    case MESSAGE_TASK_LIST:
        tasks_list(&dispatch->tasks, message->slot, (uint32_t)message->task_list.pid,
                   message->task_list.listing);
        break;
    case MESSAGE_TASK_EDGE:
        tasks_settle(&dispatch->tasks, message->slot);
        break;
    case MESSAGE_FACTS:
        tracker_facts(tracker, message->outlets, message->facts);
        array_for_each(mapping, &message->facts->mappings)
            runtimes_foresee(dispatch->runtimes, mapping->module);
        runtimes_meet(dispatch->runtimes, message->facts, time);
        process_facts_destroy(message->facts);
        break;
    case MESSAGE_FORGET:
        tracker_forget(tracker, message->outlets);
        break;
    default:
        for_each_bit(outlet, message->outlets)
            on_outlet_message(tracker, (unsigned)outlet, message);
    }
}

static void on_task_message(struct tasks *tasks, const struct task_message *message)
{
    if (message->kind == MESSAGE_TASK_SLOTS)
        tasks_direct(tasks, message->event.pid, message->slots);
    else
        tasks_apply(tasks, &message->event);
}

static void publish_all(const struct dispatch *dispatch)
{
    for_each_bit(outlet, dispatch->tracker.outlets)
        sink_publish(dispatch->tracker.sinks[outlet]);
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
            else if (kind == MESSAGE_TASK_EVENT || kind == MESSAGE_TASK_SLOTS)
                on_task_message(&dispatch->tasks, record.data);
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
    tasks_init(&dispatch->tasks, &dispatch->tracker);
    int status = tables_init(&dispatch->tables, engine->kernel, &engine->sizes);
    struct runtimes_options runtimes = {engine->procfs, &engine->budget, engine->budget.limit / 6,
                                        engine->kernel};
    if (status == 0 && !engine->no_runtimes)
        status = runtimes_create(&runtimes, &dispatch->runtimes);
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
    tasks_deinit(&dispatch->tasks);
    runtimes_destroy(dispatch->runtimes);
    tracker_deinit(&dispatch->tracker);
    tables_deinit(&dispatch->tables);
    binary_cache_deinit(&dispatch->binaries);
    free(dispatch);
}
