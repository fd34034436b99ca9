/* What a trace says about itself, counted from its records. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "trace/reader.h"

struct summary_reason {
    char *text;
    uint64_t samples;
};

struct summary {
    /* From the start and stop records: escaped, and NULL if the trace has none. */
    char *event;
    char *unwind;
    char *target;
    char *host;
    char *kernel;
    char *machine;
    char *stop_reason;
    uint64_t frequency;
    uint64_t period;
    uint64_t cpus;
    bool off_cpu;

    uint64_t first_time;
    uint64_t last_time;
    uint64_t utc_offset; /* UTC less monotonic time; 0 if unknown */
    struct trace_totals totals;
    uint64_t by_unwinder[TRACE_UNWINDER_FRAME_POINTER + 1];
    uint64_t waits;
    uint64_t blocked; /* nanoseconds, over all threads */
    uint64_t runnable;
    uint64_t lost_events;
    bool rundown_incomplete;
    bool partial; /* parts were skipped; the times and the totals are still those of the whole */
    ARRAY(struct summary_reason) reasons;
    ARRAY(struct trace_counters) counters; /* the latest of each CPU */
    struct trace_progress progress;
};

void summary_deinit(struct summary *summary);
int summary_add(struct summary *summary, const struct trace_record *record,
                const struct trace_definitions *definitions);
/* Call once, at the end of the trace. */
void summary_finish(struct summary *summary, const struct trace_reader *reader);

/* All three steps, for a whole file. */
int summary_load(struct summary *summary, const char *path, struct error *error);

/* Warns if the trace is not whole. Returns -EBADMSG, and says so instead, if it is damaged. */
int summary_check_ending(const struct trace_progress *progress, struct error *error);
