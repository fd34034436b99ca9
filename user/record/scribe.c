#include "record/scribe.h"

#include <errno.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"
#include "record/ledger.h"
#include "record/task_records.h"
#include "trace/reader.h"
#include "trace/tally.h"

#define CHUNK_SIZE MIB
#define CLOCK_INTERVAL_NS (60 * NS_PER_SECOND)

struct scribe {
    struct sink_options options;
    struct tally tally;
    struct ledger ledger;
    size_t charged;
    struct sink_progress progress; /* its totals and bytes are of the traces that have ended */

    /* Of the trace in hand. */
    struct trace_writer *writer; /* NULL between traces, and after a failure */
    struct interner *interner;
    struct map thread_names; /* by tid: a hash of the process and the name last written */
    const char *file_name;
    uint64_t started_at; /* 0 before its start record */
    uint64_t clock_due;
};

static void drop_trace(struct scribe *scribe)
{
    scribe->progress = scribe_progress(scribe);
    scribe->progress.trace_bytes = scribe->started_at = scribe->clock_due = 0;
    tally_restart(&scribe->tally);
    interner_destroy(TAKE(scribe->interner));
    trace_writer_destroy(TAKE(scribe->writer));
    map_deinit(&scribe->thread_names);
    budget_adjust(scribe->options.budget, &scribe->charged, 0);
}

static void open_trace(struct scribe *scribe)
{
    struct destination *destination = scribe->options.destination;
    int status = destination->begin ? destination->begin(destination, &scribe->file_name) : 0;
    status = status ? status : trace_writer_create(destination_write, destination, &scribe->writer);
    status = status ? status : trace_writer_flush(scribe->writer, NULL, 0);
    status = status ? status
                    : interner_create(scribe->writer, scribe->options.kallsyms, &scribe->interner);
    scribe->progress.status = status;
}

int scribe_create(const struct sink_options *options, struct scribe **result)
{
    struct scribe *scribe = calloc(1, sizeof(*scribe));
    if (!scribe)
        return -ENOMEM;
    scribe->options = *options;
    scribe->progress.status = tally_init(&scribe->tally, options->cpu_count);
    if (scribe->progress.status == 0 && options->opens_at_once)
        open_trace(scribe);
    int status = scribe->progress.status;
    if (status) {
        scribe_destroy(scribe);
        return status;
    }
    *result = scribe;
    return 0;
}

void scribe_destroy(struct scribe *scribe)
{
    if (!scribe)
        return;
    drop_trace(scribe);
    tally_deinit(&scribe->tally);
    ledger_deinit(&scribe->ledger);
    free(scribe);
}

static bool is_writing(const struct scribe *scribe)
{
    return scribe->started_at && scribe->progress.status == 0;
}

static void end_chunk(struct scribe *scribe)
{
    scribe->progress.status = tally_flush(&scribe->tally, scribe->writer);
    budget_adjust(scribe->options.budget, &scribe->charged,
                  interner_bytes(scribe->interner) + map_bytes(&scribe->thread_names) +
                      trace_writer_bytes(scribe->writer));
}

static void reset_definitions(struct scribe *scribe)
{
    end_chunk(scribe);
    interner_reset(scribe->interner);
    map_deinit(&scribe->thread_names);
    trace_writer_reset(scribe->writer);
}

/* Call between records, never between a definition and its use. */
static void keep_within_limits(struct scribe *scribe)
{
    size_t limit = scribe->options.intern_limit;
    if (interner_is_full(scribe->interner, limit) || map_bytes(&scribe->thread_names) > limit / 2)
        reset_definitions(scribe);
    else if (trace_writer_pending(scribe->writer) > MIN(CHUNK_SIZE, limit / 4))
        end_chunk(scribe);
}

static void put(struct scribe *scribe, const struct trace_record *record)
{
    tally_add(&scribe->tally, record);
    trace_writer_put(scribe->writer, record);
}

/* Notes that this CPU has taken this many samples, and that those not yet written never will be. */
static void account_up_to(struct scribe *scribe, uint64_t time, uint64_t cpu, uint64_t taken)
{
    uint64_t known = tally_taken(&scribe->tally, cpu);
    if (taken > known)
        put(scribe,
            &(struct trace_record){.type = TRACE_LOST, .time = time, .lost = {cpu, taken - known}});
}

/* Returns whether the name is news. */
static bool note_thread(struct scribe *scribe, const struct trace_thread *thread)
{
    uint64_t hash = XXH3_64bits_withSeed(thread->name.data, thread->name.size, thread->pid) | 1;
    if (map_get(&scribe->thread_names, thread->tid) == hash)
        return false;
    (void)map_put(&scribe->thread_names, thread->tid, hash);
    return true;
}

static void put_thread_if_new(struct scribe *scribe, uint64_t time,
                              const struct scribe_sample *sample)
{
    struct trace_thread thread = {
        sample->pid, sample->tid, {sample->name, strnlen(sample->name, sizeof(sample->name))}};
    if (note_thread(scribe, &thread))
        put(scribe, &(struct trace_record){.type = TRACE_THREAD, .time = time, .thread = thread});
}

void scribe_sample(struct scribe *scribe, uint64_t time, const struct scribe_sample *sample)
{
    const struct scribe_taken *taken = &sample->taken;
    if (!is_writing(scribe))
        return;
    account_up_to(scribe, time, taken->cpu, taken->sequence - 1);
    put_thread_if_new(scribe, time, sample);

    struct trace_sample fields = {.pid = sample->pid,
                                  .tid = sample->tid,
                                  .cpu = taken->cpu,
                                  .weight = taken->weight,
                                  .unwinder = taken->unwinder,
                                  .incomplete = sample->stack.incomplete != NULL,
                                  .stack = interner_stack(scribe->interner, &sample->stack)};
    const struct stack_task *task = &sample->stack.task;
    fields.task = task->id;
    fields.task_kind = interner_task_kind(scribe->interner, task->names.kind);
    fields.labels = task_labels_bytes(task->names.labels);
    put(scribe, &(struct trace_record){
                    .type = TRACE_SAMPLE, .time = time, .late = sample->late, .sample = fields});
    keep_within_limits(scribe);
}

static void put_wait(struct scribe *scribe, uint64_t time, struct trace_wait fields,
                     const struct stack_view *stack)
{
    if (fields.blocked || fields.runnable) {
        fields.stack = interner_stack(scribe->interner, stack);
        fields.incomplete = stack->incomplete != NULL;
        fields.labels = task_labels_bytes(stack->task.names.labels);
    } else if (!fields.running) {
        return;
    }
    put(scribe, &(struct trace_record){.type = TRACE_WAIT, .time = time, .wait = fields});
    scribe->progress.waits += fields.count;
}

void scribe_wait(struct scribe *scribe, uint64_t time, const struct scribe_sample *sample)
{
    const struct rs_wait *wait = &sample->wait;
    struct rs_thread_times news;
    if (ledger_advance(&scribe->ledger, wait, &news) || !is_writing(scribe))
        return;
    put_thread_if_new(scribe, time, sample);

    struct trace_wait own = {
        .pid = sample->pid,
        .tid = sample->tid,
        .running = news.running,
        .blocked = MIN(wait->blocked, news.blocked),
        .runnable = MIN(wait->runnable, news.runnable),
        .age = time - MIN(wait->end, time),
        .count = wait->count,
        .waker_pid = wait->waker_pid,
        .waker_tid = wait->waker_tid,
        .interrupt = wait->by_interrupt,
    };
    /* What the totals have beyond this wait was in records that were dropped, or never made. */
    struct trace_wait missed = {
        .pid = sample->pid,
        .tid = sample->tid,
        .blocked = news.blocked - own.blocked,
        .runnable = news.runnable - own.runnable,
        .age = own.age + own.running + own.blocked + own.runnable,
    };
    put_wait(scribe, time, missed,
             &(struct stack_view){.incomplete = stop_reason(RS_STOP_NOT_CAPTURED)});
    struct stack_view stack = sample->stack;
    if (wait->under_tracer) {
        size_t ours = kallsyms_count_tracer_frames(scribe->options.kallsyms, stack.kernel,
                                                   stack.kernel_count);
        stack.kernel += ours;
        stack.kernel_count -= ours;
    }
    put_wait(scribe, time, own, &stack);
    keep_within_limits(scribe);
}

void scribe_task(struct scribe *scribe, uint64_t time, const struct task_news *news)
{
    if (!is_writing(scribe))
        return;
    struct trace_record record;
    task_record_make(scribe->interner, time, news, &record);
    put(scribe, &record);
    if (news->type == TASK_NEWS_COUNTS) {
        scribe->progress.task_events.events += news->counts.events;
        scribe->progress.task_events.lost += news->counts.lost;
    }
    keep_within_limits(scribe);
}

static void put_clock_if_due(struct scribe *scribe, uint64_t time)
{
    if (time < scribe->clock_due)
        return;
    scribe->clock_due = time + CLOCK_INTERVAL_NS;
    struct clock_pair now = clock_read_pair();
    put(scribe, &(struct trace_record){.type = TRACE_CLOCK,
                                       .time = time,
                                       .clock = {now.monotonic, now.utc, now.uncertainty}});
}

static void begin_trace(struct scribe *scribe, struct trace_record *start)
{
    if (!scribe->writer && scribe->progress.status == 0)
        open_trace(scribe);
    if (scribe->progress.status)
        return;
    scribe->started_at = start->time;
    start->start.file = trace_text(scribe->file_name);
    put(scribe, start);
    put_clock_if_due(scribe, start->time);
    /* At once, since this record is what shows whose file it is after a crash. */
    if (scribe->file_name)
        end_chunk(scribe);
}

static void take_counters(struct scribe *scribe, const struct trace_record *record)
{
    const struct trace_counters *counters = &record->counters;
    if (!scribe->started_at) {
        tally_count_from(&scribe->tally, counters);
    } else if (is_writing(scribe)) {
        account_up_to(scribe, record->time, counters->cpu, counters->taken);
        tally_note_ring_full(&scribe->tally, counters->cpu, counters->ring_full);
        tally_put_counters(&scribe->tally, scribe->writer, record->time, counters->cpu);
    }
}

void scribe_record(struct scribe *scribe, struct trace_record *record, const struct module *module)
{
    if (record->type == TRACE_START) {
        begin_trace(scribe, record);
        return;
    }
    if (record->type == TRACE_COUNTERS) {
        take_counters(scribe, record);
        return;
    }
    if (!is_writing(scribe))
        return;
    if (record->type == TRACE_MAPPING)
        record->mapping.module = interner_module(scribe->interner, module);
    else if (record->type == TRACE_THREAD)
        note_thread(scribe, &record->thread);
    else if (record->type == TRACE_EXIT)
        map_remove(&scribe->thread_names, record->exit.tid);
    else if (record->type == TRACE_LOST_EVENTS)
        scribe->progress.lost_events += MAX(record->lost_events.count, 1);
    else if (record->type == TRACE_PAUSE || record->type == TRACE_SETTINGS)
        ledger_deinit(&scribe->ledger); /* the wait window has closed */
    put(scribe, record);
    keep_within_limits(scribe);
}

void scribe_snapshot_thread(struct scribe *scribe, uint64_t time,
                            struct trace_snapshot_thread thread, const struct stack_view *stack)
{
    if (!is_writing(scribe))
        return;
    thread.stack = interner_stack(scribe->interner, stack);
    put(scribe, &(struct trace_record){
                    .type = TRACE_SNAPSHOT_THREAD, .time = time, .snapshot_thread = thread});
}

/* Its definitions are copied with their own ids, between two resets. */
void scribe_snapshot(struct scribe *scribe, uint64_t time, const void *trace, size_t size)
{
    struct trace_reader *reader;
    struct error error;
    int fd = is_writing(scribe) ? file_from_memory(trace, size) : -1;
    if (fd < 0 || trace_reader_adopt(fd, "the snapshot", &reader, &error))
        return;
    uint64_t generation = 0;
    for (struct trace_record record; trace_reader_next(reader, &record, &error) == 1;) {
        if (generation != trace_reader_definitions(reader)->generation)
            reset_definitions(scribe);
        generation = trace_reader_definitions(reader)->generation;
        record.time = record.time ? time : 0;
        if (trace_is_definition(record.type) || record.type == TRACE_SNAPSHOT ||
            record.type == TRACE_SNAPSHOT_THREAD)
            put(scribe, &record);
        if (trace_writer_pending(scribe->writer) > CHUNK_SIZE)
            end_chunk(scribe);
    }
    reset_definitions(scribe);
    trace_reader_close(reader);
}

void scribe_flush(struct scribe *scribe, uint64_t time)
{
    if (!is_writing(scribe))
        return;
    put_clock_if_due(scribe, time);
    end_chunk(scribe);
}

static void make_durable(struct scribe *scribe)
{
    struct destination *destination = scribe->options.destination;
    if (is_writing(scribe) && destination->sync)
        scribe->progress.status = destination->sync(destination);
}

void scribe_sync(struct scribe *scribe, uint64_t time, struct sink_sync sync)
{
    scribe_flush(scribe, time);
    if (sync.durable)
        make_durable(scribe);
    scribe->progress.ticket = sync.ticket;
}

void scribe_close(struct scribe *scribe, uint64_t time)
{
    struct destination *destination = scribe->options.destination;
    if (is_writing(scribe))
        scribe->progress.status = tally_close(&scribe->tally, scribe->writer, time);
    if (scribe->options.syncs_at_end)
        make_durable(scribe);
    if (is_writing(scribe) && destination->end)
        scribe->progress.status = destination->end(destination, scribe->started_at, time);
    scribe->progress.traces += is_writing(scribe);
    drop_trace(scribe);
}

struct sink_progress scribe_progress(const struct scribe *scribe)
{
    struct sink_progress progress = scribe->progress;
    const struct trace_totals *more = &scribe->tally.totals;
    progress.totals.taken += more->taken;
    progress.totals.samples += more->samples;
    progress.totals.lost += more->lost;
    progress.totals.late += more->late;
    progress.totals.incomplete += more->incomplete;
    progress.trace_bytes = scribe->writer ? trace_writer_size(scribe->writer) : 0;
    progress.bytes += progress.trace_bytes;
    return progress;
}
