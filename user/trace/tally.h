/*
 * The counts of the trace that is being written: its totals, its counters and its sequence points.
 * The numbers that it is given may run on through several traces, and each counts from 0.
 * One thread at a time.
 */
#pragma once

#include "trace/writer.h"

struct tally_cpu {
    uint64_t earlier;           /* samples taken before this trace */
    uint64_t earlier_ring_full; /* of those */
    uint64_t ring_full;
    uint64_t lost;
    struct trace_counters written;
};

struct tally {
    size_t cpu_count;
    struct tally_cpu *cpus;
    uint64_t *taken; /* in this trace, as samples or as lost */
    struct trace_totals totals;
};

/* Deinit is safe after a failure. */
int tally_init(struct tally *tally, size_t cpu_count);
void tally_deinit(struct tally *tally);

/* Leaves what these counters have out of the trace. */
void tally_count_from(struct tally *tally, const struct trace_counters *counters);
/* Starts on the next trace. */
void tally_restart(struct tally *tally);

/* Call for each record that is written. Its CPU must be below the count. */
void tally_add(struct tally *tally, const struct trace_record *record);
/* These two are with what came before this trace. */
uint64_t tally_taken(const struct tally *tally, uint64_t cpu);
void tally_note_ring_full(struct tally *tally, uint64_t cpu, uint64_t count);

void tally_put_counters(struct tally *tally, struct trace_writer *writer, uint64_t time,
                        uint64_t cpu);
int tally_flush(const struct tally *tally, struct trace_writer *writer);
/* Writes the last counters and the footer. */
int tally_close(struct tally *tally, struct trace_writer *writer, uint64_t time);
