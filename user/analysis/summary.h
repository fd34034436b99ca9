/*
 * What one or more traces say about themselves, counted from their records. Zeroed is empty. One
 * thread at a time.
 */
#pragma once

#include "analysis/declared.h"
#include "analysis/marks.h"
#include "analysis/range.h"
#include "trace/reader.h"

struct summary_reason {
    char *text;
    uint64_t samples;
};

/* What was left out of the range, since several traces have it. */
struct summary_repeats {
    uint64_t copies; /* whole files, which the other numbers do not include */
    uint64_t samples;
    uint64_t waiting;   /* nanoseconds, of threads and tasks */
    bool are_in_totals; /* perhaps: files that overlap outside the range were not read */
};

/* The file that is being read. */
struct summary_file {
    uint64_t start;
    uint64_t end;
    struct clock_span span; /* since its start, or the last step of its clock */
    uint32_t event;         /* the latest sample's, as an index of the declared events */
    bool off_cpu;           /* this and `async` are the settings in force */
    bool async;
    uint64_t paused_at; /* 0 while sampling */
    uint64_t pause_number;
    uint64_t repeats_until; /* an earlier file has this recording's pauses and changes up to here */
    bool others_have_waits; /* another file has those of the latest sample's process and time */
    bool pause_goes_on;     /* from the file before */
    struct trace_totals earlier;           /* of the files before */
    ARRAY(struct trace_counters) counters; /* the latest of each CPU */
};

struct summary {
    /* From the first start and the last stop record: escaped, and NULL if there is none. */
    char *event; /* the first -e; summary_show_event replaces it, `frequency` and `period` */
    char *unwind;
    char *target;
    char *host;
    char *boot; /* its id; NULL too if the files are of several */
    char *os;
    char *kernel;
    char *machine;
    char *recording;
    char *file_name;
    char *stop_reason;
    uint64_t frequency;
    uint64_t period;
    uint64_t cpus;
    bool off_cpu; /* at any time */
    bool async;   /* at any time */

    uint64_t first_time;
    uint64_t last_time;
    uint64_t utc_offset; /* UTC less monotonic time, at the start; 0 if unknown */
    struct clock_map clocks;
    bool clocks_are_whole; /* they were found before the records were read */
    struct trace_totals totals;
    uint64_t by_unwinder[TRACE_UNWINDER_FRAME_POINTER + 1];
    uint64_t waits;
    uint64_t blocked; /* nanoseconds, over all threads */
    uint64_t runnable;
    uint64_t throttles;
    uint64_t throttled; /* nanoseconds, over all CPUs */
    uint64_t lost_events;
    struct trace_task_events task_events; /* added over the threads */
    uint64_t task_records_lost;           /* of `lost_events` */
    bool rundown_incomplete;
    bool partial; /* parts were skipped; the times and the totals are still those of the whole */
    ARRAY(struct summary_reason) reasons;
    ARRAY(struct trace_counters) counters; /* by CPU, added over the files */
    struct trace_progress progress;        /* added up, with the worst ending */

    struct summary_range range;
    struct declared declared;
    struct summary_repeats repeats;
    struct marks marks;     /* in the range */
    bool waits_are_partial; /* some samples in the range were taken with waits off */
    bool listed;            /* the files came from a catalog */
    bool has_several_targets;
    bool has_several_hosts;
    size_t files;
    size_t unreadable;
    uint32_t boots; /* as in the catalog; 0 for a single trace */
    struct summary_file file;
};

void summary_deinit(struct summary *summary);

/* Call these for each record, after each file, and once at the end. Errors are -ENOMEM. */
int summary_add(struct summary *summary, const struct trace_record *record,
                const struct trace_reader *reader);
/* `outline` is NULL if the whole file was read. */
int summary_end_file(struct summary *summary, const struct trace_progress *progress,
                     const struct trace_outline *outline);
void summary_finish(struct summary *summary, size_t unreadable);

/* Makes this declared event the one that the results are of, at the rate in force. */
int summary_show_event(struct summary *summary, uint32_t event);
/* Names the event that the results are of, which the trace may not have. */
int summary_show_event_by_name(struct summary *summary, const char *name);
/* Appends a list such as "12 samples and 1 copied file". Returns false if nothing was left out. */
bool summary_explain_repeats(const struct summary *summary, struct buffer *out);

/* Nanoseconds from the first record to the last, whatever the range. */
static inline uint64_t summary_duration(const struct summary *summary)
{
    return summary->last_time - summary->first_time;
}

/* The range, cut to the traces. It always has an end, and is empty if it starts after theirs. */
static inline struct summary_range summary_covered(const struct summary *summary)
{
    uint64_t length = summary_duration(summary);
    uint64_t to = summary->range.to ? MIN(summary->range.to, length) : length;
    return (struct summary_range){MIN(summary->range.from, to), to};
}

/* Of threads or of tasks. */
static inline bool summary_has_waits(const struct summary *summary)
{
    return summary->off_cpu || summary->async;
}

static inline bool summary_covers(const struct summary *summary, uint64_t time)
{
    uint64_t since_start = time - summary->first_time;
    return since_start >= summary->range.from &&
           (!summary->range.to || since_start < summary->range.to);
}

/* What the wall clock read at a time of the traces, in nanoseconds of UTC; 0 if they do not say. */
uint64_t summary_utc(const struct summary *summary, uint64_t time);
/*
 * Appends the clock times that the results cover, such as "2026-01-31 02:31:10 to 02:36:10 CET";
 * those of the whole, if the range is past the end. Returns false, and appends nothing, if the
 * traces have no clock.
 */
bool summary_put_range(const struct summary *summary, struct buffer *out);

/* Whether the range has any of the times from `start` to `end`. */
bool summary_range_meets(const struct summary *summary, uint64_t start, uint64_t end);

/* Warns if the trace is not whole. Returns -EBADMSG, and says so instead, if it is damaged. */
int summary_check_ending(const struct summary *summary, struct error *error);
