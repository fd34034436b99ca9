/*
 * The counts of the trace that is being written: its totals, its counters and its sequence points.
 * The numbers that it is given may run on through several traces, and each counts from 0.
 * One thread at a time.
 */
#pragma once

#include "trace/writer.h"

struct sample_counts_cpu {
    uint64_t earlier;           /* samples taken before this trace */
    uint64_t earlier_ring_full; /* of those */
    uint64_t ring_full;
    uint64_t lost;
    struct trace_counters written;
};

struct sample_counts {
    size_t cpu_count;
    struct sample_counts_cpu *cpus;
    uint64_t *taken; /* in this trace, as samples or as lost */
    struct trace_totals totals;
};

/* Deinit is safe after a failure. */
int sample_counts_init(struct sample_counts *sample_counts, size_t cpu_count);
void sample_counts_deinit(struct sample_counts *sample_counts);

/* Leaves what these counters have out of the trace. */
void sample_counts_count_from(struct sample_counts *sample_counts,
                              const struct trace_counters *counters);
/* Starts on the next trace. */
void sample_counts_restart(struct sample_counts *sample_counts);

/* Call for each record that is written. Its CPU must be below the count. */
void sample_counts_add(struct sample_counts *sample_counts, const struct trace_record *record);
/* These two are with what came before this trace. */
uint64_t sample_counts_taken(const struct sample_counts *sample_counts, uint64_t cpu);
void sample_counts_note_ring_full(struct sample_counts *sample_counts, uint64_t cpu,
                                  uint64_t count);

void sample_counts_put_counters(struct sample_counts *sample_counts, struct trace_writer *writer,
                                uint64_t time, uint64_t cpu);
int sample_counts_flush(const struct sample_counts *sample_counts, struct trace_writer *writer);
/* Writes the last counters and the footer. */
int sample_counts_close(struct sample_counts *sample_counts, struct trace_writer *writer,
                        uint64_t time);
