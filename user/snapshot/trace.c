#include "snapshot/trace.h"

#include <errno.h>
#include <fcntl.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "output/describe.h"
#include "output/encoder.h"

#define NAMES_LIMIT (256 * MIB)

struct writing {
    const struct snapshot_source *source;
    struct finish_context context;
    struct process *process;
    struct kallsyms *kallsyms;
    struct storage *storage;
    struct encoder *encoder;
    struct user_stack *stack;
};

static void writing_deinit(struct writing *writing)
{
    encoder_destroy(writing->encoder);
    storage_destroy(writing->storage);
    runtimes_destroy(writing->context.runtimes);
    kallsyms_destroy(writing->kallsyms);
    process_destroy(writing->process);
    free(writing->stack);
}

static void put(const struct writing *writing, struct trace_record record,
                const struct module *module)
{
    record.time = writing->source->instant->time;
    encoder_record(writing->encoder, &record, module);
}

static void put_origin(const struct writing *writing)
{
    const struct process_facts *facts = writing->source->facts;
    char target[32];
    snprintf(target, sizeof(target), "process %d", facts->pid);
    struct utsname system;
    struct trace_start start = {.event = trace_text("snapshot"),
                                .period = 1,
                                .unwind = trace_text("user"),
                                .target = trace_text(target)};
    describe_host(&start, &system);
    put(writing, (struct trace_record){.type = TRACE_START, .start = start}, NULL);
    CLEANUP(containers_deinit) struct containers containers = {0};
    put(writing, describe_process(facts, &containers, writing->source->procfs), NULL);
    array_for_each(mapping, &writing->process->mappings)
        put(writing, describe_mapping(facts->pid, mapping), mapping->module);
    const struct snapshot *snapshot = writing->source->snapshot;
    struct trace_snapshot about = {(uint64_t)facts->pid, snapshot->threads.count, snapshot->paused,
                                   snapshot->exact, writing->source->instant->time};
    put(writing, (struct trace_record){.type = TRACE_SNAPSHOT, .snapshot = about}, NULL);
}

static void put_thread(const struct writing *writing, const struct instant_thread *thread,
                       uint64_t sequence)
{
    struct rs_stack_event *event = &thread->copy->event;
    struct user_stack *stack = writing->stack;
    event->header.time = writing->source->instant->time;
    runtimes_take_notes(writing->context.runtimes, thread->copy, event->header.time);
    stack->count = 0;
    stack->task = (struct stack_task){0};
    stack->stop = thread->captured ? event->stop : RS_STOP_NOT_CAPTURED;
    if (thread->captured && event->user_words)
        finish_stack(&writing->context, writing->process, event, stack);

    bool runs = thread->held || thread->copy->thread.state == RS_THREAD_RUNNING;
    struct thread_stack entry = {
        .pid = event->header.pid,
        .tid = event->header.tid,
        .frames = {stop_reason(stack->stop), stack->frames, stack->count,
                   stack_event_kernel_frames(event), runs ? 0 : event->kernel_frames, stack->task,
                   .naming.time = event->header.time},
    };
    struct sample_values values = {.unwinder =
                                       event->has_copy ? TRACE_UNWINDER_USER : TRACE_UNWINDER_NONE,
                                   .sequence = sequence,
                                   .weight = 1};
    memcpy(entry.name, event->name, sizeof(entry.name));
    encoder_sample(writing->encoder, event->header.time, &entry, &values);

    const struct snapshot_thread *described =
        &writing->source->snapshot->threads.items[sequence - 1];
    struct trace_snapshot_thread fields = {
        .pid = event->header.pid,
        .tid = event->header.tid,
        .name = {entry.name, strnlen(entry.name, sizeof(entry.name))},
        .state = trace_text(described->state),
        .syscall = trace_text(described->system_call)};
    encoder_snapshot_thread(writing->encoder, event->header.time, fields, &entry.frames);
}

static void finish_task_stack(const struct writing *writing, uint32_t offset)
{
    struct rs_stack_event *event = parked_stack(writing->source->parked, offset);
    event->header.time = writing->source->instant->time;
    writing->stack->task = (struct stack_task){0};
    finish_stack(&writing->context, writing->process, event, writing->stack);
}

/* Its stack is the one in hand. */
static void put_task(const struct writing *writing, const struct parked_entry *entry)
{
    const struct parked_list *parked = writing->source->parked;
    const struct user_stack *stack = writing->stack;
    struct interner *interner = encoder_interner(writing->encoder);
    struct stack_view view = {stop_reason(stack->stop), stack->frames, stack->count,
                              .naming.time = writing->source->instant->time};
    struct trace_snapshot_task task = {.pid = parked->thread.pid,
                                       .kind = interner_string(interner, entry->kind),
                                       .labels = task_labels_bytes(stack->task.names.labels),
                                       .task = entry->id,
                                       .state = trace_text(parked_text(parked, entry->state)),
                                       .name = trace_text(parked_text(parked, entry->name))};
    task.stack = interner_stack(interner, &view);
    put(writing, (struct trace_record){.type = TRACE_SNAPSHOT_TASK, .snapshot_task = task}, NULL);
}

static void put_tasks(const struct writing *writing)
{
    const struct parked_list *parked = writing->source->parked;
    for (size_t at = 0; at < parked->notes.size;) {
        const struct rs_runtime_note *note = (const void *)(parked->notes.data + at);
        runtimes_take_note(writing->context.runtimes, note, writing->source->instant->time);
        at += note->header.size;
    }
    array_for_each(entry, &parked->entries) {
        if (!encoder_is_writing(writing->encoder))
            return;
        if (entry == parked->entries.items || entry->stack != entry[-1].stack)
            finish_task_stack(writing, entry->stack);
        put_task(writing, entry);
    }
}

static int prepare(struct writing *writing)
{
    const struct snapshot_source *source = writing->source;
    struct budget *budget = writing->context.binaries->budget;
    if (!writing->storage || !writing->process || !writing->stack)
        return -ENOMEM;
    int status = process_apply_facts(writing->process, source->facts, 0);
    if (status)
        return status;
    struct kallsyms_source names = {source->kernel, kernel_describe_address};
    status = kallsyms_create(source->procfs, names, &writing->kallsyms);
    if (status)
        return status;
    struct runtimes_options runtimes = {source->procfs, budget, NAMES_LIMIT, source->kernel,
                                        module_cache_workers(source->modules)};
    if (!source->no_runtimes)
        status = runtimes_create(&runtimes, &writing->context.runtimes);
    if (status)
        return status;
    struct queue_options options = {.storage = writing->storage,
                                    .cpu_count = 1,
                                    .budget = budget,
                                    .kallsyms = writing->kallsyms,
                                    .intern_limit = 64 * MIB};
    return encoder_create(&options, &writing->encoder);
}

int snapshot_write_trace(const struct snapshot_source *source, struct binary_cache *binaries,
                         int fd)
{
    CLEANUP(writing_deinit)
    struct writing writing = {
        .source = source,
        .context = {source->modules, binaries, NULL, NULL},
        .storage = storage_for_fd(fcntl(fd, F_DUPFD_CLOEXEC, 0), false),
        .process = process_create(source->facts->pid),
        .stack = malloc(sizeof(*writing.stack)),
    };
    int status = prepare(&writing);
    if (status)
        return status;

    put_origin(&writing);
    uint64_t count = 0;
    array_for_each(thread, &source->instant->threads)
        put_thread(&writing, thread, ++count);
    put_tasks(&writing);
    encoder_close(writing.encoder, source->instant->time);
    return encoder_progress(writing.encoder).status;
}
