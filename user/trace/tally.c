#include "trace/tally.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

int tally_init(struct tally *tally, size_t cpu_count)
{
    *tally = (struct tally){.cpus = calloc(cpu_count, sizeof(*tally->cpus)),
                            .taken = calloc(cpu_count, sizeof(*tally->taken))};
    if (!tally->cpus || !tally->taken)
        return -ENOMEM;
    tally->cpu_count = cpu_count;
    return 0;
}

void tally_deinit(struct tally *tally)
{
    free(tally->cpus);
    free(tally->taken);
    *tally = (struct tally){0};
}

void tally_count_from(struct tally *tally, const struct trace_counters *counters)
{
    tally->cpus[counters->cpu] = (struct tally_cpu){.earlier = counters->taken,
                                                    .earlier_ring_full = counters->ring_full,
                                                    .ring_full = counters->ring_full};
}

void tally_restart(struct tally *tally)
{
    for (size_t i = 0; i < tally->cpu_count; i++) {
        struct tally_cpu *cpu = &tally->cpus[i];
        *cpu =
            (struct tally_cpu){.earlier = tally_taken(tally, i),
                               .earlier_ring_full = cpu->earlier_ring_full + cpu->written.ring_full,
                               .ring_full = cpu->ring_full};
        tally->taken[i] = 0;
    }
    tally->totals = (struct trace_totals){0};
}

void tally_add(struct tally *tally, const struct trace_record *record)
{
    struct trace_totals *totals = &tally->totals;
    totals->late += record->late > 0;
    if (record->type == TRACE_SAMPLE) {
        tally->taken[record->sample.cpu]++;
        totals->taken++;
        totals->samples++;
        totals->incomplete += record->sample.incomplete != 0;
    } else if (record->type == TRACE_LOST) {
        tally->taken[record->lost.cpu] += record->lost.count;
        tally->cpus[record->lost.cpu].lost += record->lost.count;
        totals->taken += record->lost.count;
        totals->lost += record->lost.count;
    }
}

uint64_t tally_taken(const struct tally *tally, uint64_t cpu)
{
    return tally->cpus[cpu].earlier + tally->taken[cpu];
}

void tally_note_ring_full(struct tally *tally, uint64_t cpu, uint64_t count)
{
    tally->cpus[cpu].ring_full = MAX(tally->cpus[cpu].ring_full, count);
}

static struct trace_counters counters_of(const struct tally *tally, uint64_t cpu)
{
    const struct tally_cpu *counts = &tally->cpus[cpu];
    /* What the ring took can have been lost only in one of our queues. */
    uint64_t ring_full = MIN(counts->lost, counts->ring_full - counts->earlier_ring_full);
    return (struct trace_counters){cpu, tally->taken[cpu], ring_full, counts->lost - ring_full};
}

void tally_put_counters(struct tally *tally, struct trace_writer *writer, uint64_t time,
                        uint64_t cpu)
{
    struct trace_record record = {
        .type = TRACE_COUNTERS, .time = time, .counters = counters_of(tally, cpu)};
    tally->cpus[cpu].written = record.counters;
    trace_writer_put(writer, &record);
}

int tally_flush(const struct tally *tally, struct trace_writer *writer)
{
    return trace_writer_flush(writer, tally->taken, tally->cpu_count);
}

int tally_close(struct tally *tally, struct trace_writer *writer, uint64_t time)
{
    for (size_t cpu = 0; cpu < tally->cpu_count; cpu++)
        if (tally->taken[cpu] != tally->cpus[cpu].written.taken)
            tally_put_counters(tally, writer, time, cpu);
    tally_flush(tally, writer);
    return trace_writer_close(writer, &tally->totals);
}
