#include "record/scribe.h"

#include <errno.h>
#include <xxhash.h>

#include "os/clock.h"
#include "record/ledger.h"

#define CHUNK_SIZE MIB
#define CLOCK_INTERVAL_NS (60 * NS_PER_SECOND)

struct scribe {
    struct sink_options options;
    struct trace_writer *writer;
    struct interner *interner;
    struct map thread_names; /* by tid: a hash of the process and the name last written */
    struct ledger ledger;
    size_t charged;
    uint64_t clock_due;
    struct sink_progress progress;
    uint64_t sequences[]; /* each CPU's last sample, written or lost */
};

int scribe_create(const struct sink_options *options, struct scribe **result)
{
    struct scribe *scribe = calloc(1, sizeof(*scribe) + options->cpu_count * sizeof(uint64_t));
    if (!scribe)
        return -ENOMEM;
    scribe->options = *options;
    int status = trace_writer_create(options->fd, &scribe->writer);
    status = status ? status : trace_writer_flush(scribe->writer, NULL, 0);
    status =
        status ? status : interner_create(scribe->writer, options->kallsyms, &scribe->interner);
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
    budget_return(scribe->options.budget, scribe->charged);
    interner_destroy(scribe->interner);
    trace_writer_destroy(scribe->writer);
    map_deinit(&scribe->thread_names);
    ledger_deinit(&scribe->ledger);
    free(scribe);
}

static void end_chunk(struct scribe *scribe)
{
    scribe->progress.status =
        trace_writer_flush(scribe->writer, scribe->sequences, scribe->options.cpu_count);
    budget_adjust(scribe->options.budget, &scribe->charged,
                  interner_bytes(scribe->interner) + map_bytes(&scribe->thread_names));
}

/* Call between records, never between a definition and its use. */
static void keep_within_limits(struct scribe *scribe)
{
    size_t limit = scribe->options.intern_limit;
    bool full =
        interner_is_full(scribe->interner, limit) || map_bytes(&scribe->thread_names) > limit / 2;
    if (full || trace_writer_pending(scribe->writer) > CHUNK_SIZE)
        end_chunk(scribe);
    if (full) {
        interner_reset(scribe->interner);
        map_deinit(&scribe->thread_names);
        trace_writer_reset(scribe->writer);
    }
}

static void put(struct scribe *scribe, const struct trace_record *record)
{
    scribe->progress.totals.late += record->late > 0;
    trace_writer_put(scribe->writer, record);
}

/* Notes that this CPU has taken this many samples, and that those not yet written never will be. */
static void account_up_to(struct scribe *scribe, uint64_t time, uint64_t cpu, uint64_t taken)
{
    if (taken <= scribe->sequences[cpu])
        return;
    uint64_t count = taken - scribe->sequences[cpu];
    put(scribe, &(struct trace_record){.type = TRACE_LOST, .time = time, .lost = {cpu, count}});
    scribe->progress.totals.lost += count;
    scribe->progress.totals.taken += count;
    scribe->sequences[cpu] = taken;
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
    /* Only a late sample can find its number used up, and it has been counted as lost. */
    if (taken->sequence <= scribe->sequences[taken->cpu] || scribe->progress.status)
        return;
    account_up_to(scribe, time, taken->cpu, taken->sequence - 1);
    scribe->sequences[taken->cpu] = taken->sequence;
    put_thread_if_new(scribe, time, sample);

    struct trace_sample fields = {.pid = sample->pid,
                                  .tid = sample->tid,
                                  .cpu = taken->cpu,
                                  .weight = taken->weight,
                                  .unwinder = taken->unwinder,
                                  .incomplete = sample->stack.incomplete != NULL,
                                  .stack = interner_stack(scribe->interner, &sample->stack)};
    put(scribe, &(struct trace_record){
                    .type = TRACE_SAMPLE, .time = time, .late = sample->late, .sample = fields});
    scribe->progress.totals.taken++;
    scribe->progress.totals.samples++;
    scribe->progress.totals.incomplete += fields.incomplete;
    keep_within_limits(scribe);
}

static void put_wait(struct scribe *scribe, uint64_t time, struct trace_wait fields,
                     const struct stack_view *stack)
{
    if (fields.blocked || fields.runnable) {
        fields.stack = interner_stack(scribe->interner, stack);
        fields.incomplete = stack->incomplete != NULL;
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
    if (ledger_advance(&scribe->ledger, wait, &news) || scribe->progress.status)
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
    put_wait(scribe, time, own, &sample->stack);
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

void scribe_record(struct scribe *scribe, struct trace_record *record, const struct module *module)
{
    if (record->type == TRACE_MAPPING)
        record->mapping.module = interner_module(scribe->interner, module);
    else if (record->type == TRACE_THREAD)
        note_thread(scribe, &record->thread);
    else if (record->type == TRACE_EXIT)
        map_remove(&scribe->thread_names, record->exit.tid);
    else if (record->type == TRACE_COUNTERS)
        account_up_to(scribe, record->time, record->counters.cpu, record->counters.taken);
    else if (record->type == TRACE_LOST_EVENTS)
        scribe->progress.lost_events += MAX(record->lost_events.count, 1);
    put(scribe, record);
    put_clock_if_due(scribe, record->time);
    keep_within_limits(scribe);
}

void scribe_flush(struct scribe *scribe, uint64_t time)
{
    put_clock_if_due(scribe, time);
    end_chunk(scribe);
}

void scribe_close(struct scribe *scribe)
{
    end_chunk(scribe);
    scribe->progress.status = trace_writer_close(scribe->writer, &scribe->progress.totals);
}

struct sink_progress scribe_progress(const struct scribe *scribe)
{
    struct sink_progress progress = scribe->progress;
    progress.bytes = trace_writer_size(scribe->writer);
    return progress;
}
