#include "trace/sample_counts.h"

#include <errno.h>
#include <stdlib.h>

#include "base/numbers.h"

int sample_counts_init(struct sample_counts *sample_counts, size_t cpu_count)
{
    *sample_counts =
        (struct sample_counts){.cpus = calloc(cpu_count, sizeof(*sample_counts->cpus)),
                               .taken = calloc(cpu_count, sizeof(*sample_counts->taken))};
    if (!sample_counts->cpus || !sample_counts->taken)
        return -ENOMEM;
    sample_counts->cpu_count = cpu_count;
    return 0;
}

void sample_counts_deinit(struct sample_counts *sample_counts)
{
    free(sample_counts->cpus);
    free(sample_counts->taken);
    *sample_counts = (struct sample_counts){0};
}

void sample_counts_count_from(struct sample_counts *sample_counts,
                              const struct trace_counters *counters)
{
    sample_counts->cpus[counters->cpu] =
        (struct sample_counts_cpu){.earlier = counters->taken,
                                   .earlier_ring_full = counters->ring_full,
                                   .ring_full = counters->ring_full};
}

void sample_counts_restart(struct sample_counts *sample_counts)
{
    for (size_t i = 0; i < sample_counts->cpu_count; i++) {
        struct sample_counts_cpu *cpu = &sample_counts->cpus[i];
        *cpu = (struct sample_counts_cpu){.earlier = sample_counts_taken(sample_counts, i),
                                          .earlier_ring_full =
                                              cpu->earlier_ring_full + cpu->written.ring_full,
                                          .ring_full = cpu->ring_full};
        sample_counts->taken[i] = 0;
    }
    sample_counts->totals = (struct trace_totals){0};
}

void sample_counts_add(struct sample_counts *sample_counts, const struct trace_record *record)
{
    struct trace_totals *totals = &sample_counts->totals;
    totals->late += record->late > 0;
    if (record->type == TRACE_SAMPLE) {
        sample_counts->taken[record->sample.cpu]++;
        totals->taken++;
        totals->samples++;
        totals->incomplete += record->sample.incomplete != 0;
    } else if (record->type == TRACE_LOST) {
        sample_counts->taken[record->lost.cpu] += record->lost.count;
        sample_counts->cpus[record->lost.cpu].lost += record->lost.count;
        totals->taken += record->lost.count;
        totals->lost += record->lost.count;
    }
}

uint64_t sample_counts_taken(const struct sample_counts *sample_counts, uint64_t cpu)
{
    return sample_counts->cpus[cpu].earlier + sample_counts->taken[cpu];
}

void sample_counts_note_ring_full(struct sample_counts *sample_counts, uint64_t cpu, uint64_t count)
{
    sample_counts->cpus[cpu].ring_full = MAX(sample_counts->cpus[cpu].ring_full, count);
}

static struct trace_counters counters_of(const struct sample_counts *sample_counts, uint64_t cpu)
{
    const struct sample_counts_cpu *counts = &sample_counts->cpus[cpu];
    /* What the ring took can have been lost only in one of our queues. */
    uint64_t ring_full = MIN(counts->lost, counts->ring_full - counts->earlier_ring_full);
    return (struct trace_counters){cpu, sample_counts->taken[cpu], ring_full,
                                   counts->lost - ring_full};
}

void sample_counts_put_counters(struct sample_counts *sample_counts, struct trace_writer *writer,
                                uint64_t time, uint64_t cpu)
{
    struct trace_record record = {
        .type = TRACE_COUNTERS, .time = time, .counters = counters_of(sample_counts, cpu)};
    sample_counts->cpus[cpu].written = record.counters;
    trace_writer_put(writer, &record);
}

int sample_counts_flush(const struct sample_counts *sample_counts, struct trace_writer *writer)
{
    return trace_writer_flush(writer, sample_counts->taken, sample_counts->cpu_count);
}

int sample_counts_close(struct sample_counts *sample_counts, struct trace_writer *writer,
                        uint64_t time)
{
    for (size_t cpu = 0; cpu < sample_counts->cpu_count; cpu++)
        if (sample_counts->taken[cpu] != sample_counts->cpus[cpu].written.taken)
            sample_counts_put_counters(sample_counts, writer, time, cpu);
    sample_counts_flush(sample_counts, writer);
    return trace_writer_close(writer, &sample_counts->totals);
}
