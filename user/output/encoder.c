#include "output/encoder.h"

#include <errno.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"
#include "output/process_names.h"
#include "trace/reader.h"
#include "trace/sample_counts.h"

#define CHUNK_SIZE MIB
#define CLOCK_INTERVAL_NS (60 * NS_PER_SECOND)
/* A step of the time of day, or a suspend, of this much gets a clock record at once. */
#define CLOCK_STEP_NS (10 * NS_PER_MS)

struct encoder {
    struct queue_options options;
    struct sample_counts sample_counts;
    size_t charged;
    struct queue_progress progress; /* its totals and bytes are of the traces that have ended */

    /* Of the trace in hand. */
    struct trace_writer *writer; /* NULL between traces, and after a failure */
    struct interner *interner;
    struct map thread_names; /* by tid: a hash of the process and the name last written */
    struct process_names process_names;
    bool has_reset;
    const char *file_name;
    uint64_t started_at; /* 0 before its start record */
    uint64_t clock_due;
    uint64_t clock_offset; /* UTC less the monotonic time, in the last clock record */
};

static void drop_trace(struct encoder *encoder)
{
    encoder->progress = encoder_progress(encoder);
    encoder->progress.trace_bytes = encoder->started_at = encoder->clock_due = 0;
    sample_counts_restart(&encoder->sample_counts);
    interner_destroy(TAKE(encoder->interner));
    trace_writer_destroy(TAKE(encoder->writer));
    map_deinit(&encoder->thread_names);
    process_names_deinit(&encoder->process_names);
    encoder->has_reset = false;
    budget_adjust(encoder->options.budget, &encoder->charged, 0);
}

static int open_trace(struct encoder *encoder)
{
    struct storage *storage = encoder->options.storage;
    int status = storage->begin ? storage->begin(storage, &encoder->file_name) : 0;
    if (status)
        return status;
    status = trace_writer_create(storage_write, storage, &encoder->writer);
    if (status)
        return status;
    status = trace_writer_flush(encoder->writer, NULL, 0);
    if (status)
        return status;
    return interner_create(encoder->writer, encoder->options.kallsyms, &encoder->interner);
}

int encoder_create(const struct queue_options *options, struct encoder **result)
{
    struct encoder *encoder = calloc(1, sizeof(*encoder));
    if (!encoder)
        return -ENOMEM;
    encoder->options = *options;
    encoder->progress.status = sample_counts_init(&encoder->sample_counts, options->cpu_count);
    if (encoder->progress.status == 0 && options->opens_at_once)
        encoder->progress.status = open_trace(encoder);
    int status = encoder->progress.status;
    if (status) {
        encoder_destroy(encoder);
        return status;
    }
    *result = encoder;
    return 0;
}

void encoder_destroy(struct encoder *encoder)
{
    if (!encoder)
        return;
    drop_trace(encoder);
    sample_counts_deinit(&encoder->sample_counts);
    free(encoder);
}

bool encoder_is_writing(const struct encoder *encoder)
{
    return encoder->started_at && encoder->progress.status == 0;
}

static void end_chunk(struct encoder *encoder)
{
    encoder->progress.status = sample_counts_flush(&encoder->sample_counts, encoder->writer);
    budget_adjust(encoder->options.budget, &encoder->charged,
                  interner_bytes(encoder->interner) + map_bytes(&encoder->thread_names) +
                      process_names_bytes(&encoder->process_names) +
                      trace_writer_bytes(encoder->writer));
}

static void reset_definitions(struct encoder *encoder)
{
    end_chunk(encoder);
    interner_reset(encoder->interner);
    map_deinit(&encoder->thread_names);
    encoder->has_reset = true;
    trace_writer_reset(encoder->writer);
}

/* Call between records, never between a definition and its use. */
static void keep_within_limits(struct encoder *encoder)
{
    size_t limit = encoder->options.intern_limit;
    if (interner_is_full(encoder->interner, limit) || map_bytes(&encoder->thread_names) > limit / 2)
        reset_definitions(encoder);
    else if (trace_writer_pending(encoder->writer) > MIN(CHUNK_SIZE, limit / 4))
        end_chunk(encoder);
}

static void put(struct encoder *encoder, const struct trace_record *record)
{
    sample_counts_add(&encoder->sample_counts, record);
    process_names_follow(&encoder->process_names, record, encoder->options.intern_limit / 4);
    trace_writer_put(encoder->writer, record);
}

/* Notes that this CPU has taken this many samples, and that those not yet written never will be. */
static void account_up_to(struct encoder *encoder, uint64_t time, uint64_t cpu, uint64_t taken)
{
    uint64_t known = sample_counts_taken(&encoder->sample_counts, cpu);
    if (taken > known)
        put(encoder,
            &(struct trace_record){.type = TRACE_LOST, .time = time, .lost = {cpu, taken - known}});
}

/* Returns whether the name is news. */
static bool note_thread(struct encoder *encoder, const struct trace_thread *thread)
{
    uint64_t hash = XXH3_64bits_withSeed(thread->name.data, thread->name.size, thread->pid) | 1;
    if (map_get(&encoder->thread_names, thread->tid) == hash)
        return false;
    (void)map_put(&encoder->thread_names, thread->tid, hash);
    return true;
}

struct interner *encoder_interner(const struct encoder *encoder)
{
    return encoder->interner;
}

struct kallsyms *encoder_kallsyms(const struct encoder *encoder)
{
    return encoder->options.kallsyms;
}

/* A reader that starts at a reset knows a process by its main thread, which may never be sampled.
 */
static void name_main_thread(struct encoder *encoder, uint64_t time, uint64_t pid)
{
    if (!encoder->has_reset || map_get(&encoder->thread_names, pid))
        return;
    struct process_name name = process_names_find(&encoder->process_names, pid);
    struct trace_thread thread = {pid, pid, trace_text(name.text)};
    if (*name.text && note_thread(encoder, &thread))
        put(encoder, &(struct trace_record){.type = TRACE_THREAD, .time = time, .thread = thread});
}

void encoder_name_thread(struct encoder *encoder, uint64_t time, const struct thread_stack *stack)
{
    struct trace_thread thread = {
        stack->pid, stack->tid, {stack->name, strnlen(stack->name, sizeof(stack->name))}};
    if (!note_thread(encoder, &thread))
        return;
    name_main_thread(encoder, time, thread.pid);
    put(encoder, &(struct trace_record){.type = TRACE_THREAD, .time = time, .thread = thread});
}

static void count_progress(struct queue_progress *progress, const struct trace_record *record)
{
    if (record->type == TRACE_WAIT) {
        progress->waits += record->wait.count;
    } else if (record->type == TRACE_TASK_EVENTS) {
        progress->task_events.events += record->task_events.events;
        progress->task_events.lost += record->task_events.lost;
    } else if (record->type == TRACE_LOST_EVENTS) {
        progress->lost_events += MAX(record->lost_events.count, 1);
    }
}

void encoder_put(struct encoder *encoder, const struct trace_record *record)
{
    if (!encoder_is_writing(encoder))
        return;
    put(encoder, record);
    count_progress(&encoder->progress, record);
    keep_within_limits(encoder);
}

void encoder_sample(struct encoder *encoder, uint64_t time, const struct thread_stack *stack,
                    const struct sample_values *values)
{
    if (!encoder_is_writing(encoder))
        return;
    account_up_to(encoder, time, values->cpu, values->sequence - 1);
    encoder_name_thread(encoder, time, stack);
    const struct stack_task *task = &stack->frames.task;
    struct trace_record record = {.type = TRACE_SAMPLE,
                                  .time = time,
                                  .late = stack->late,
                                  .sample = {.pid = stack->pid,
                                             .tid = stack->tid,
                                             .cpu = values->cpu,
                                             .event = values->event,
                                             .weight = values->weight,
                                             .unwinder = values->unwinder,
                                             .incomplete = stack->frames.incomplete != NULL,
                                             .task = task->id,
                                             .labels = task_labels_bytes(task->names.labels)}};
    record.sample.stack = interner_stack(encoder->interner, &stack->frames);
    record.sample.task_kind = interner_task_kind(encoder->interner, task->names.kind);
    encoder_put(encoder, &record);
}

static void put_clock_if_due(struct encoder *encoder, uint64_t time)
{
    struct clock_pair now = clock_read_pair();
    uint64_t offset = now.utc - now.monotonic;
    uint64_t step = MIN(offset - encoder->clock_offset, encoder->clock_offset - offset);
    if (time < encoder->clock_due && step <= CLOCK_STEP_NS + now.uncertainty)
        return;
    encoder->clock_due = time + CLOCK_INTERVAL_NS;
    encoder->clock_offset = offset;
    put(encoder, &(struct trace_record){.type = TRACE_CLOCK,
                                        .time = time,
                                        .clock = {now.monotonic, now.utc, now.uncertainty}});
}

static void begin_trace(struct encoder *encoder, struct trace_record *start)
{
    if (!encoder->writer && encoder->progress.status == 0)
        encoder->progress.status = open_trace(encoder);
    if (encoder->progress.status)
        return;
    encoder->started_at = start->time;
    start->start.file = trace_text(encoder->file_name);
    put(encoder, start);
    put_clock_if_due(encoder, start->time);
    /* At once, since this record is what shows whose file it is after a crash. */
    if (encoder->file_name)
        end_chunk(encoder);
}

static void take_counters(struct encoder *encoder, const struct trace_record *record)
{
    const struct trace_counters *counters = &record->counters;
    if (!encoder->started_at) {
        sample_counts_count_from(&encoder->sample_counts, counters);
    } else if (encoder_is_writing(encoder)) {
        account_up_to(encoder, record->time, counters->cpu, counters->taken);
        sample_counts_note_ring_full(&encoder->sample_counts, counters->cpu, counters->ring_full);
        sample_counts_put_counters(&encoder->sample_counts, encoder->writer, record->time,
                                   counters->cpu);
    }
}

void encoder_record(struct encoder *encoder, struct trace_record *record,
                    const struct module *module)
{
    if (record->type == TRACE_START) {
        begin_trace(encoder, record);
        return;
    }
    if (record->type == TRACE_COUNTERS) {
        take_counters(encoder, record);
        return;
    }
    if (!encoder_is_writing(encoder))
        return;
    if (record->type == TRACE_MAPPING)
        record->mapping.module = interner_module(encoder->interner, module);
    else if (record->type == TRACE_THREAD)
        note_thread(encoder, &record->thread);
    else if (record->type == TRACE_EXIT)
        map_remove(&encoder->thread_names, record->exit.tid);
    encoder_put(encoder, record);
}

void encoder_snapshot_thread(struct encoder *encoder, uint64_t time,
                             struct trace_snapshot_thread thread, const struct stack_view *stack)
{
    if (!encoder_is_writing(encoder))
        return;
    thread.stack = interner_stack(encoder->interner, stack);
    put(encoder, &(struct trace_record){
                     .type = TRACE_SNAPSHOT_THREAD, .time = time, .snapshot_thread = thread});
}

/* Its definitions are copied with their own ids, between two resets. */
void encoder_snapshot(struct encoder *encoder, uint64_t time, const void *trace, size_t size)
{
    struct trace_reader *reader;
    struct error error;
    int fd = encoder_is_writing(encoder) ? file_from_memory(trace, size) : -1;
    if (fd < 0 || trace_reader_adopt(fd, "the snapshot", &reader, &error))
        return;
    uint64_t generation = 0;
    for (struct trace_record record; trace_reader_next(reader, &record, &error) == 1;) {
        if (generation != trace_reader_definitions(reader)->generation)
            reset_definitions(encoder);
        generation = trace_reader_definitions(reader)->generation;
        record.time = record.time ? time : 0;
        if (trace_is_definition(record.type) || record.type == TRACE_SNAPSHOT ||
            record.type == TRACE_SNAPSHOT_THREAD || record.type == TRACE_SNAPSHOT_TASK)
            put(encoder, &record);
        if (trace_writer_pending(encoder->writer) > CHUNK_SIZE)
            end_chunk(encoder);
    }
    reset_definitions(encoder);
    trace_reader_close(reader);
}

void encoder_flush(struct encoder *encoder, uint64_t time)
{
    if (!encoder_is_writing(encoder))
        return;
    put_clock_if_due(encoder, time);
    end_chunk(encoder);
}

static void make_durable(struct encoder *encoder)
{
    struct storage *storage = encoder->options.storage;
    if (encoder_is_writing(encoder) && storage->sync)
        encoder->progress.status = storage->sync(storage);
}

void encoder_sync(struct encoder *encoder, uint64_t time, struct queue_sync sync)
{
    encoder_flush(encoder, time);
    if (sync.durable)
        make_durable(encoder);
    encoder->progress.ticket = sync.ticket;
}

void encoder_close(struct encoder *encoder, uint64_t time)
{
    struct storage *storage = encoder->options.storage;
    if (encoder_is_writing(encoder))
        encoder->progress.status =
            sample_counts_close(&encoder->sample_counts, encoder->writer, time);
    if (encoder->options.syncs_at_end)
        make_durable(encoder);
    if (encoder_is_writing(encoder) && storage->end)
        encoder->progress.status = storage->end(storage, encoder->started_at, time);
    encoder->progress.traces += encoder_is_writing(encoder);
    drop_trace(encoder);
}

struct queue_progress encoder_progress(const struct encoder *encoder)
{
    struct queue_progress progress = encoder->progress;
    const struct trace_totals *more = &encoder->sample_counts.totals;
    progress.totals.taken += more->taken;
    progress.totals.samples += more->samples;
    progress.totals.lost += more->lost;
    progress.totals.late += more->late;
    progress.totals.incomplete += more->incomplete;
    progress.trace_bytes = encoder->writer ? trace_writer_size(encoder->writer) : 0;
    progress.bytes += progress.trace_bytes;
    return progress;
}
