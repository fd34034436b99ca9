#include "trace/splice.h"

#include <errno.h>

#include "base/text.h"
#include "trace/sample_counts.h"

#define CHUNK_SIZE MIB
#define MAX_CPUS 8192

struct splice {
    struct splice_options options;
    struct trace_writer *writer;
    struct sample_counts sample_counts;
    uint64_t ring_full[MAX_CPUS]; /* as the trace in hand last gave it */
    uint64_t time;                /* of the last record; 0 before the start */
    uint64_t chunk_start;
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

static void put(struct splice *splice, struct trace_record *record)
{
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

/* Returns whether anything is left. */
static bool clip_wait(struct trace_wait *wait, uint64_t time, uint64_t from)
{
    uint64_t end = time - MIN(wait->age, time);
    uint64_t room = end - MIN(from, end);
    uint64_t *parts[] = {&wait->runnable, &wait->blocked, &wait->running};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *parts[i] = MIN(*parts[i], room);
        room -= *parts[i];
    }
    return end > from;
}

/* Returns whether the record is to be written. */
static bool adapt(struct splice *splice, struct trace_record *record)
{
    bool early = record->time < splice->options.from;
    switch (record->type) {
    case TRACE_START:
        if (splice->options.file_name)
            record->start.file = trace_text(splice->options.file_name);
        note_cpu(splice, record->start.cpus - 1);
        splice->repeats_start = splice->time != 0;
        return !splice->repeats_start;
    case TRACE_SETTINGS:
        splice->repeats_start = false;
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
        return clip_wait(&record->wait, record->time, splice->options.from);
    case TRACE_LOST_EVENTS:
    case TRACE_THROTTLED:
    case TRACE_KILLED:
    case TRACE_SNAPSHOT:
    case TRACE_SNAPSHOT_THREAD:
    case TRACE_SNAPSHOT_TASK:
    case TRACE_TASK:
    case TRACE_TASK_SPAN:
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
    uint64_t generation = 0;
    struct trace_record record;
    struct error error;
    int status;
    while ((status = trace_reader_next(reader, &record, &error)) == 1) {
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
        if (adapt(splice, &record))
            put(splice, &record);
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
