#include "sources/offcpu/entries.h"

#include "sources/offcpu/wait_totals.h"

static void put_wait(struct encoder *encoder, uint64_t time, struct trace_wait fields,
                     const struct stack_view *stack)
{
    if (!encoder_is_writing(encoder))
        return;
    if (fields.blocked || fields.runnable) {
        fields.stack = interner_stack(encoder_interner(encoder), stack);
        fields.incomplete = stack->incomplete != NULL;
        fields.labels = task_labels_bytes(stack->task.names.labels);
    } else if (!fields.running) {
        return;
    }
    encoder_put(encoder, &(struct trace_record){.type = TRACE_WAIT, .time = time, .wait = fields});
}

/* Leaves out our own frames, which are on top of a kernel stack that its thread read itself. */
static struct stack_view frames_of(const struct encoder *encoder, const struct thread_stack *stack,
                                   const struct rs_wait *wait)
{
    struct stack_view frames = stack->frames;
    if (!wait->under_tracer)
        return frames;
    size_t ours =
        kallsyms_count_tracer_frames(encoder_kallsyms(encoder), frames.kernel, frames.kernel_count);
    frames.kernel += ours;
    frames.kernel_count -= ours;
    return frames;
}

static void write_wait(struct encoder *encoder, const struct entry *entry)
{
    const struct thread_stack *stack = entry->stack;
    if (!stack) {
        wait_totals_deinit(entry->state);
        return;
    }
    const struct rs_wait *wait = entry->values;
    struct rs_thread_times news;
    if (wait_totals_advance(entry->state, wait, &news))
        return;
    if (!encoder_is_writing(encoder))
        return;
    encoder_name_thread(encoder, entry->time, stack);
    struct trace_wait own = {
        .pid = stack->pid,
        .tid = stack->tid,
        .running = news.running,
        .blocked = MIN(wait->blocked, news.blocked),
        .runnable = MIN(wait->runnable, news.runnable),
        .age = entry->time - MIN(wait->end, entry->time),
        .count = wait->count,
        .waker_pid = wait->waker_pid,
        .waker_tid = wait->waker_tid,
        .interrupt = wait->by_interrupt,
    };
    /* What the totals have beyond this wait was in records that were dropped, or never made. */
    struct trace_wait missed = {
        .pid = stack->pid,
        .tid = stack->tid,
        .blocked = news.blocked - own.blocked,
        .runnable = news.runnable - own.runnable,
        .age = own.age + own.running + own.blocked + own.runnable,
    };
    put_wait(encoder, entry->time, missed,
             &(struct stack_view){.incomplete = stop_reason(RS_STOP_NOT_CAPTURED)});
    struct stack_view frames = frames_of(encoder, stack, wait);
    put_wait(encoder, entry->time, own, &frames);
}

static void deinit_totals(void *state)
{
    wait_totals_deinit(state);
}

/* An entry with no stack is a reset. */
static const struct entry_type wait_entry = {
    .name = "waits",
    .values_size = sizeof(struct rs_wait),
    .write = write_wait,
    .state_size = sizeof(struct wait_totals),
    .deinit_state = deinit_totals,
};

void wait_entry_put(struct queue *queue, uint64_t time, const struct rs_stack_event *event,
                    const struct user_stack *stack)
{
    const struct rs_wait *wait = stack_event_values(event);
    /* No later record would make up for a thread's last. */
    struct rs_wait *queued = queue_put_stack(queue, time, &wait_entry, event, stack,
                                             wait->last ? QUEUE_UNLESS_STALLED : QUEUE_DROPPABLE);
    if (queued)
        *queued = *wait;
}

void wait_entry_put_reset(struct queue *queue, uint64_t time)
{
    queue_put_entry(queue, time, &wait_entry, 0, QUEUE_ALWAYS);
}
