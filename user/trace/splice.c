#include "trace/splice.h"

#include <errno.h>

#include "base/text.h"
#include "trace/sample_counts.h"

#define CHUNK_SIZE MIB
#define MAX_CPUS 8192
/* One trace of a recording starts at the very time when the one before it ends. */
#define MIN_HOLE_NS NS_PER_MS
#define PAUSE_OF_A_HOLE UINT32_MAX

struct splice {
    struct splice_options options;
    struct trace_writer *writer;
    struct sample_counts sample_counts;
    uint64_t ring_full[MAX_CPUS]; /* as the trace in hand last gave it */
    uint64_t time;                /* of the last record; 0 before the start */
    uint64_t chunk_start;
    uint64_t trace_end; /* the latest time that was read before the record in hand */
    bool has_waits;     /* at any time so far */
    bool
        repeats_start; /* the last start or settings record was left out, and so are its measures */
    uint64_t pause;    /* the number of the one that we are in, or 0 */
    uint64_t written_pause; /* as far as the new trace has said */
};

int splice_create(const struct splice_options *options, struct splice **result)
{
    struct splice *splice = calloc(1, sizeof(*splice));
    if (!splice)
        return -ENOMEM;
    splice->options = *options;
    int status = sample_counts_init(&splice->sample_counts, MAX_CPUS);
    /* It grows as CPUs are seen, which keeps the sequence points short. */
    splice->sample_counts.cpu_count = 0;
    if (status == 0)
        status = trace_writer_create(options->output, options->context, &splice->writer);
    if (status) {
        splice_destroy(splice);
        return status;
    }
    *result = splice;
    return 0;
}

void splice_destroy(struct splice *splice)
{
    if (!splice)
        return;
    trace_writer_destroy(splice->writer);
    sample_counts_deinit(&splice->sample_counts);
    free(splice);
}

static bool is_late(const struct splice *splice, uint64_t time)
{
    return splice->options.to && time >= splice->options.to;
}

static void put(struct splice *splice, struct trace_record *record)
{
    if (is_late(splice, record->time))
        record->time = splice->options.to;
    if (record->time) {
        record->time = MAX(record->time, MAX(splice->time, splice->options.from));
        splice->time = record->time;
    }
    sample_counts_add(&splice->sample_counts, record);
    trace_writer_put(splice->writer, record);
}

/* Each trace repeats a pause that it starts in, and one that is over before `from` is left out. */
static void put_pause_if_changed(struct splice *splice, uint64_t time)
{
    if (splice->pause == splice->written_pause)
        return;
    if (splice->written_pause)
        put(splice, &(struct trace_record){
                        .type = TRACE_UNPAUSE, .time = time, .unpause = {splice->written_pause}});
    if (splice->pause)
        put(splice,
            &(struct trace_record){.type = TRACE_PAUSE, .time = time, .pause = {splice->pause}});
    splice->written_pause = splice->pause;
}

static bool note_cpu(struct splice *splice, uint64_t cpu)
{
    if (cpu < MAX_CPUS)
        splice->sample_counts.cpu_count = MAX(splice->sample_counts.cpu_count, cpu + 1);
    return cpu < MAX_CPUS;
}

static void take_counters(struct splice *splice, const struct trace_record *record, bool early)
{
    uint64_t cpu = record->counters.cpu;
    if (!note_cpu(splice, cpu))
        return;
    uint64_t more =
        record->counters.ring_full - MIN(splice->ring_full[cpu], record->counters.ring_full);
    splice->ring_full[cpu] += more;
    if (early)
        return;
    sample_counts_note_ring_full(&splice->sample_counts, cpu,
                                 splice->sample_counts.cpus[cpu].ring_full + more);
    splice->time = MAX(splice->time, record->time);
    sample_counts_put_counters(&splice->sample_counts, splice->writer, splice->time, cpu);
}

/*
 * Cuts lengths of time, the latest first, that lie back to back up to `end`. Returns whether any of
 * that time is left.
 */
static bool clip(const struct splice *splice, uint64_t *const *lengths, size_t count, uint64_t end)
{
    uint64_t from = splice->options.from;
    uint64_t to = splice->options.to ? splice->options.to : UINT64_MAX;
    bool ends_inside = end > from && end <= to;
    uint64_t left = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t start = end - MIN(*lengths[i], end);
        *lengths[i] = MIN(end, to) - MIN(MAX(start, from), MIN(end, to));
        left += *lengths[i];
        end = start;
    }
    return ends_inside || left;
}

static bool clip_wait(const struct splice *splice, struct trace_record *record)
{
    struct trace_wait *wait = &record->wait;
    uint64_t end = record->time - MIN(wait->age, record->time);
    uint64_t *lengths[] = {&wait->runnable, &wait->blocked, &wait->running};
    if (is_late(splice, record->time))
        wait->age = splice->options.to - MIN(end, splice->options.to);
    return clip(splice, lengths, COUNT_OF(lengths), end);
}

static bool clip_task_span(const struct splice *splice, struct trace_record *record)
{
    uint64_t *lengths[] = {&record->task_span.running, &record->task_span.waited};
    return clip(splice, lengths, COUNT_OF(lengths), record->time);
}

/* After the end, only the waits that began before it are wanted, and the names that they need. */
static bool adapt_late(struct splice *splice, struct trace_record *record)
{
    splice->time = splice->time ? splice->options.to : 0;
    record->late = 0;
    if (record->type == TRACE_WAIT)
        return clip_wait(splice, record);
    if (record->type == TRACE_TASK_SPAN)
        return clip_task_span(splice, record);
    return record->type == TRACE_THREAD || record->type == TRACE_PROCESS;
}

/*
 * A later trace's start repeats the settings in force. But after a hole, the recording may have
 * been started again with others, so there the start becomes a settings record.
 */
static bool adapt_start(struct splice *splice, struct trace_record *record)
{
    const struct trace_start start = record->start;
    if (splice->options.file_name)
        record->start.file = trace_text(splice->options.file_name);
    note_cpu(splice, start.cpus - 1);
    splice->has_waits |= start.off_cpu || start.async;
    bool follows_hole = splice->time && record->time > splice->trace_end + MIN_HOLE_NS;
    splice->repeats_start = splice->time && !follows_hole;
    if (!follows_hole)
        return !splice->repeats_start;
    splice->pause = PAUSE_OF_A_HOLE;
    if (record->time > splice->options.from)
        put_pause_if_changed(splice, splice->time);
    splice->pause = 0;
    record->type = TRACE_SETTINGS;
    record->settings = (struct trace_settings){.event = start.event,
                                               .frequency = start.frequency,
                                               .period = start.period,
                                               .unwind = start.unwind,
                                               .target = start.target,
                                               .off_cpu = start.off_cpu,
                                               .async = start.async};
    return true;
}

/* Returns whether the record is to be written. */
static bool adapt(struct splice *splice, struct trace_record *record)
{
    if (is_late(splice, record->time))
        return adapt_late(splice, record);
    bool early = record->time < splice->options.from;
    switch (record->type) {
    case TRACE_START:
        return adapt_start(splice, record);
    case TRACE_SETTINGS:
        splice->repeats_start = false;
        splice->has_waits |= record->settings.off_cpu || record->settings.async;
        return true;
    case TRACE_MEASURE:
        return !splice->repeats_start;
    case TRACE_PAUSE:
    case TRACE_UNPAUSE:
        splice->pause = record->type == TRACE_PAUSE ? record->pause.number : 0;
        if (!early)
            put_pause_if_changed(splice, record->time);
        return false;
    case TRACE_COUNTERS:
        take_counters(splice, record, early);
        return false;
    case TRACE_STOP:
        splice->time = MAX(splice->time, record->time);
        return false;
    case TRACE_SAMPLE:
        return !early && note_cpu(splice, record->sample.cpu);
    case TRACE_LOST:
        return !early && note_cpu(splice, record->lost.cpu);
    case TRACE_WAIT:
        return clip_wait(splice, record);
    case TRACE_TASK_SPAN:
        return clip_task_span(splice, record);
    case TRACE_LOST_EVENTS:
    case TRACE_THROTTLED:
    case TRACE_KILLED:
    case TRACE_SNAPSHOT:
    case TRACE_SNAPSHOT_THREAD:
    case TRACE_SNAPSHOT_TASK:
    case TRACE_TASK:
    case TRACE_TASK_END:
    case TRACE_TASK_EVENTS:
        return !early;
    case TRACE_INDEX:
    case TRACE_TOTALS:
        return false;
    default:
        return true;
    }
}

int splice_add(struct splice *splice, struct trace_reader *reader)
{
    memset(splice->ring_full, 0, sizeof(splice->ring_full));
    /* Samples after the end are still read, since the first of them may be what ends the work. */
    trace_reader_pass_samples(reader, splice->options.from, UINT64_MAX);
    uint64_t generation = 0;
    struct trace_record record;
    struct error error;
    int status;
    while ((status = trace_reader_next(reader, &record, &error)) == 1) {
        if (splice->options.memory &&
            trace_definitions_bytes(trace_reader_definitions(reader)) > splice->options.memory)
            return -E2BIG;
        bool reset = generation != trace_reader_definitions(reader)->generation;
        generation = trace_reader_definitions(reader)->generation;
        if (reset || trace_writer_pending(splice->writer) > CHUNK_SIZE ||
            record.time > splice->chunk_start + NS_PER_SECOND) {
            splice->chunk_start = MAX(splice->time, record.time);
            if ((status = sample_counts_flush(&splice->sample_counts, splice->writer)))
                break;
        }
        if (reset)
            trace_writer_reset(splice->writer);
        /* No pause may come between a start or settings record and its measures. */
        if (splice->time && record.time >= splice->options.from &&
            !trace_measures_may_follow(record.type))
            put_pause_if_changed(splice, splice->time);
        uint64_t time = record.time;
        if (adapt(splice, &record))
            put(splice, &record);
        splice->trace_end = MAX(splice->trace_end, time);
        if (is_late(splice, time) && !splice->has_waits)
            return 0;
    }
    return status;
}

int splice_finish(struct splice *splice, const char *stop_reason)
{
    if (!splice->time)
        return -ENODATA;
    put(splice, &(struct trace_record){.type = TRACE_STOP,
                                       .time = splice->time,
                                       .stop = {.reason = trace_text(stop_reason)}});
    return sample_counts_close(&splice->sample_counts, splice->writer, splice->time);
}
