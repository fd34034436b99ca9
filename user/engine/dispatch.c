#include "engine/dispatch.h"

#include <errno.h>

#include "base/cleanup.h"
#include "os/thread.h"
#include "sources/tasks/task_source.h"
#include "sources/tasks/tasks.h"
#include "trace/codec.h"

/* Records between hand-overs, so that the queues have work while a backlog is cleared. */
#define BATCH 4096

struct dispatch {
    struct engine *engine;
    struct thread thread;
    struct binary_cache binaries;
    struct tables tables;
    struct process_table process_table;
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
    struct process *process = process_table_sampled(&dispatch->process_table, sample);
    struct user_stack *stack = &dispatch->stack;
    stack->count = 0;
    stack->stop = sample->user_frames ? RS_STOP_MAPPINGS_LOST : sample->stop;
    struct finish_context context = {dispatch->engine->modules, &dispatch->binaries,
                                     update_tables ? &dispatch->tables : NULL, dispatch->runtimes};
    if (process && sample->user_frames)
        finish_stack(&context, process, sample, stack);
}

/* Those of this CPU's samples up to `taken` that have not come never will. */
static void note_gap(const struct process_table *process_table, struct slot_state *slot_state,
                     uint64_t cpu, uint64_t taken)
{
    uint64_t *seen = &slot_state->seen[cpu].taken;
    if (taken <= *seen)
        return;
    slot_state->lost += taken - *seen;
    for_each_bit(output, slot_state->outputs)
        queue_note_lost(process_table->queues[output], taken - *seen);
    *seen = taken;
}

static void on_sample(struct dispatch *dispatch, struct slot_state *slot_state,
                      const struct merge_record *record)
{
    const struct rs_sample *sample = record->data;
    struct trace_counters *seen = &slot_state->seen[record->source];
    /* Only a late sample can find its number used up, and it has been counted as lost. */
    if (sample->sequence <= seen->taken)
        return;
    note_gap(&dispatch->process_table, slot_state, record->source, sample->sequence - 1);
    seen->taken = sample->sequence;
    finish(dispatch, sample, slot_state->unwind == RS_UNWIND_AUTO);
    /* A late sample may be from before the thread's last event. */
    tasks_join(&dispatch->tasks, sample, sample->time, &dispatch->stack);
    atomic_fetch_add_explicit(&slot_state->by_stop[dispatch->stack.stop], 1, memory_order_relaxed);
    triggers_sample(&slot_state->triggers, sample->pid, sample->weight);
    for_each_bit(output, slot_state->outputs)
        queue_put_sample(dispatch->process_table.queues[output], record->time, record->source,
                         sample, unwinder_of(sample, slot_state->unwind), &dispatch->stack);
}

static void on_wait(struct dispatch *dispatch, struct slot_state *slot_state,
                    const struct merge_record *record)
{
    const struct rs_sample *sample = record->data;
    struct user_stack *stack = &dispatch->stack;
    /* Only a stack that BPF has just walked says what the kernel's table lacks now. */
    bool fresh =
        sample->kind == RS_RECORD_WAIT_STACK && record->source < dispatch->engine->sizes.cpu_count;
    finish(dispatch, sample, fresh && slot_state->unwind == RS_UNWIND_AUTO);
    if (sample->kind == RS_RECORD_WAIT_STACK) {
        wait_stacks_put(&slot_state->wait_stacks, sample->tid, (unsigned)sample->sequence,
                        fresh ? sample->time : 0, stack);
        return;
    }
    const struct rs_wait *wait = sample_after_frames(sample);
    if (sample->stop == RS_STOP_SENT_EARLIER)
        wait_stacks_get(&slot_state->wait_stacks, sample->tid, wait, stack);
    /* Waits that were added together may have been in any task. */
    uint64_t start = wait->count > 1 ? 0 : wait->end - wait->runnable - wait->blocked;
    tasks_join(&dispatch->tasks, sample, start, stack);
    for_each_bit(output, slot_state->outputs)
        queue_put_wait(dispatch->process_table.queues[output], record->time, sample, stack);
    if (wait->exited)
        wait_stacks_drop_thread(&slot_state->wait_stacks, sample->tid);
}

static void on_ring_record(struct dispatch *dispatch, const struct merge_record *record)
{
    const struct rs_sample *sample = record->data;
    struct slot_state *slot_state = dispatch->process_table.slot_states[sample->slot];
    if (sample->kind == RS_RECORD_PYTHON_CODE)
        runtimes_take_code(dispatch->runtimes, sample);
    if (sample->kind == RS_RECORD_CGROUP)
        process_table_change_cgroup(&dispatch->process_table, sample);
    if (!slot_state || sample->kind == RS_RECORD_PYTHON_CODE || sample->kind == RS_RECORD_CGROUP)
        return;
    if (sample->kind == RS_RECORD_SAMPLE)
        on_sample(dispatch, slot_state, record);
    else if (sample->kind != RS_RECORD_DEATH)
        on_wait(dispatch, slot_state, record);
    else if (process_table_death(&dispatch->process_table, sample) &&
             triggers_death(&slot_state->triggers, (pid_t)sample->pid, (int)sample->weight))
        wakeup_ring(dispatch->engine->wakeup);
}

static void on_flush(struct dispatch *dispatch, uint64_t time)
{
    struct process_table *process_table = &dispatch->process_table;
    for_each_bit(output, process_table->outputs)
        queue_put_flush(process_table->queues[output], time);
    for (unsigned slot = 0; slot < RS_SLOTS; slot++)
        if (process_table->slot_states[slot] &&
            triggers_tick(&process_table->slot_states[slot]->triggers, time))
            wakeup_ring(dispatch->engine->wakeup);
    tasks_sweep(&dispatch->tasks);
    process_table_sweep(process_table);
    runtimes_sweep(dispatch->runtimes);
    module_cache_sweep(dispatch->engine->modules);
    tables_sweep(&dispatch->tables, &dispatch->binaries);
}

static void on_counters(const struct process_table *process_table, struct slot_state *slot_state,
                        const struct message *message)
{
    const struct trace_counters *counters = &message->counters;
    note_gap(process_table, slot_state, counters->cpu, counters->taken);
    slot_state->seen[counters->cpu].ring_full = counters->ring_full;
    struct trace_record record = {
        .type = TRACE_COUNTERS, .time = process_table->time, .counters = *counters};
    for_each_bit(output, slot_state->outputs)
        queue_put_record(process_table->queues[output], &record, NULL,
                         message->outputs >> output & 1 ? QUEUE_ALWAYS : QUEUE_DROPPABLE);
}

static void on_throttled(const struct process_table *process_table,
                         const struct slot_state *slot_state, const struct message *message)
{
    struct trace_record record = {
        .type = TRACE_THROTTLED, .time = process_table->time, .throttled = message->throttled};
    for_each_bit(output, slot_state ? slot_state->outputs : 0)
        queue_put_record(process_table->queues[output], &record, NULL, QUEUE_DROPPABLE);
}

static void on_open(struct process_table *process_table, unsigned output,
                    const struct message *message)
{
    struct slot_state *slot_state = process_table->slot_states[message->slot];
    process_table->queues[output] = message->queue;
    process_table->outputs |= message->outputs;
    slot_state->outputs |= message->outputs;
    /* Counters before its start record tell a trace where its own counts begin. */
    for (unsigned cpu = 0; cpu < process_table->engine->sizes.cpu_count; cpu++) {
        struct trace_record record = {
            .type = TRACE_COUNTERS, .time = process_table->time, .counters = slot_state->seen[cpu]};
        record.counters.cpu = cpu;
        if (record.counters.taken)
            queue_put_record(message->queue, &record, NULL, QUEUE_ALWAYS);
    }
}

static void on_close(struct process_table *process_table, unsigned output,
                     const struct message *message)
{
    process_table_forget(process_table, message->outputs);
    process_table->outputs &= ~message->outputs;
    process_table->slot_states[message->slot]->outputs &= ~message->outputs;
    queue_put_end(TAKE(process_table->queues[output]), process_table->time);
}

static void on_record(struct queue *queue, const struct message *message, uint64_t time)
{
    struct cursor in = cursor_over(message + 1, message->size);
    struct trace_record record;
    uint64_t clock = 0;
    if (trace_decode_record(&in, &record, &clock) != 1)
        return;
    record.time = time;
    queue_put_record(queue, &record, NULL, QUEUE_ALWAYS);
}

static void on_output_message(struct process_table *process_table, unsigned output,
                              const struct message *message)
{
    struct queue *queue = process_table->queues[output];
    switch (message->kind) {
    case MESSAGE_OPEN:
        on_open(process_table, output, message);
        break;
    case MESSAGE_RECORD:
        on_record(queue, message, process_table->time);
        break;
    case MESSAGE_SNAPSHOT:
        queue_put_snapshot(queue, process_table->time, message + 1, message->size);
        break;
    case MESSAGE_SYNC:
        queue_put_sync(queue, process_table->time, message->sync);
        break;
    case MESSAGE_CUT:
        process_table_forget(process_table, message->outputs);
        queue_put_cut(queue, process_table->time);
        break;
    case MESSAGE_CLOSE:
        on_close(process_table, output, message);
        break;
    }
}

static void on_message(struct dispatch *dispatch, const struct message *message, uint64_t time)
{
    struct process_table *process_table = &dispatch->process_table;
    struct slot_state *slot_state = process_table->slot_states[message->slot];
    switch (message->kind) {
    case MESSAGE_NOTICE:
        process_table_notice(process_table, message);
        tasks_notice(&dispatch->tasks, message);
        if (message->notice.module)
            runtimes_foresee(dispatch->runtimes, message->notice.module);
        module_release(message->notice.module);
        break;
    case MESSAGE_FLUSH:
        on_flush(dispatch, time);
        break;
    case MESSAGE_ATTACH:
        process_table->slot_states[message->slot] = message->slot_state;
        break;
    case MESSAGE_COUNTERS:
        if (slot_state)
            on_counters(process_table, slot_state, message);
        break;
    case MESSAGE_THROTTLED:
        on_throttled(process_table, slot_state, message);
        break;
    case MESSAGE_RESTART:
        slot_state->unwind = message->restart.unwind;
        tasks_restart(&dispatch->tasks, message->slot, message->restart.async);
        wait_stacks_clear(&slot_state->wait_stacks);
        triggers_restart(&slot_state->triggers, time);
        break;
    case MESSAGE_DETACH:
        process_table->slot_states[message->slot] = NULL;
        tasks_restart(&dispatch->tasks, message->slot, false);
        wait_stacks_clear(&slot_state->wait_stacks);
        slot_state->detached = true;
        wakeup_ring(dispatch->engine->wakeup);
        break;
    case MESSAGE_TASK_LIST:
        tasks_list(&dispatch->tasks, message->slot, (uint32_t)message->task_list.pid,
                   message->task_list.listing);
        break;
    case MESSAGE_TASK_EDGE:
        tasks_settle(&dispatch->tasks, message->slot);
        break;
    case MESSAGE_FACTS:
        process_table_facts(process_table, message->outputs, message->facts);
        array_for_each(mapping, &message->facts->mappings)
            runtimes_foresee(dispatch->runtimes, mapping->module);
        runtimes_meet(dispatch->runtimes, message->facts, time);
        process_facts_destroy(message->facts);
        break;
    case MESSAGE_FORGET:
        process_table_forget(process_table, message->outputs);
        break;
    default:
        for_each_bit(output, message->outputs)
            on_output_message(process_table, (unsigned)output, message);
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
    for_each_bit(output, dispatch->process_table.outputs)
        queue_publish(dispatch->process_table.queues[output]);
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
            dispatch->process_table.time = record.time;
            dispatch->process_table.late = record.late;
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
    dispatch->process_table = (struct process_table){.engine = engine, .tables = &dispatch->tables};
    tasks_init(&dispatch->tasks, &dispatch->process_table);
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
    process_table_deinit(&dispatch->process_table);
    tables_deinit(&dispatch->tables);
    binary_cache_deinit(&dispatch->binaries);
    free(dispatch);
}
