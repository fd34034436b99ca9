#include "record/snapshot_trace.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "record/describe.h"
#include "record/scribe.h"

struct writing {
    const struct snapshot_source *source;
    struct finish_context context;
    struct process *process;
    struct kallsyms *kallsyms;
    struct scribe *scribe;
    struct user_stack *stack;
};

static void writing_deinit(struct writing *writing)
{
    scribe_destroy(writing->scribe);
    kallsyms_destroy(writing->kallsyms);
    process_destroy(writing->process);
    free(writing->stack);
}

static void put(const struct writing *writing, struct trace_record record,
                const struct module *module)
{
    record.time = writing->source->instant->time;
    scribe_record(writing->scribe, &record, module);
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
    put(writing, describe_process(facts), NULL);
    array_for_each(mapping, &writing->process->mappings)
        put(writing, describe_mapping(facts->pid, mapping), mapping->module);
}

static void put_thread(const struct writing *writing, const struct instant_thread *thread,
                       uint64_t sequence)
{
    struct rs_sample *sample = &thread->copy->sample;
    struct user_stack *stack = writing->stack;
    sample->time = writing->source->instant->time;
    stack->count = 0;
    stack->stop = thread->captured ? sample->stop : RS_STOP_NOT_CAPTURED;
    if (thread->captured && sample->user_frames)
        finish_stack(&writing->context, writing->process, sample, stack);

    struct scribe_sample entry = {
        .pid = sample->pid,
        .tid = sample->tid,
        .stack = {stop_reason(stack->stop), stack->places, stack->count,
                  sample_kernel_frames(sample), thread->held ? 0 : sample->kernel_frames},
        .taken = {.unwinder = sample->has_copy ? TRACE_UNWINDER_USER : TRACE_UNWINDER_NONE,
                  .sequence = sequence,
                  .weight = 1},
    };
    memcpy(entry.name, sample->name, sizeof(entry.name));
    scribe_sample(writing->scribe, sample->time, &entry);
}

int snapshot_write_trace(const struct snapshot_source *source, struct binary_cache *binaries,
                         int fd)
{
    CLEANUP(writing_deinit)
    struct writing writing = {
        .source = source,
        .context = {source->modules, binaries, NULL},
        .process = process_create(source->facts->pid),
        .stack = malloc(sizeof(*writing.stack)),
    };
    int status = writing.process && writing.stack
                     ? process_apply_facts(writing.process, source->facts, 0)
                     : -ENOMEM;
    status = status ? status : kallsyms_create(source->procfs, binaries->budget, &writing.kallsyms);
    struct sink_options options = {.fd = fd,
                                   .cpu_count = 1,
                                   .budget = binaries->budget,
                                   .kallsyms = writing.kallsyms,
                                   .intern_limit = 64 * MIB};
    status = status ? status : scribe_create(&options, &writing.scribe);
    if (status)
        return status;

    put_origin(&writing);
    uint64_t count = 0;
    array_for_each(thread, &source->instant->threads)
        put_thread(&writing, thread, ++count);
    put(&writing, (struct trace_record){.type = TRACE_COUNTERS, .counters.taken = count}, NULL);
    scribe_close(writing.scribe);
    return scribe_progress(writing.scribe).status;
}
