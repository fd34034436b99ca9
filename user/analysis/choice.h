/*
 * Which measure a stream is of, and so which samples it returns. The *shown* event is the one that
 * the user named, or else the default one at the first sample in the range. Events that are sampled
 * at the same time as that one are its *companions*: their measures are on offer too. Samples of
 * any other event, from before or after a change of settings, are left out; with the filter's
 * `all_events` they are returned, in columns that no measure on offer has.
 *
 * Order of calls: init; follow and take_sample, in the trace's order; check and list, at any time;
 * deinit. One thread at a time.
 */
#pragma once

#include <errno.h>

#include "analysis/filter.h"

/* The error for a name that is a mistake on the command line. */
#define CHOICE_NO_SUCH_MEASURE (-ENOKEY)

/* From `start` on, the current file's samples are of these events. */
struct choice_phase {
    uint64_t start;
    uint64_t events; /* a bit for each */
};

struct choice {
    /* Until the trace declares it, this has only what its name tells. */
    struct measure measure;
    bool is_declared;

    /* The rest is private. */
    const struct profile_filter *filter;
    uint32_t shown; /* an index of the summary's events, or DECLARED_MAX_EVENTS */
    uint64_t offered[DECLARED_MAX_EVENTS]; /* by event: its samples as shown, or as a companion */
    ARRAY(struct choice_phase) phases;
};

/* The filter is borrowed. */
void choice_init(struct choice *choice, const struct profile_filter *filter);
void choice_deinit(struct choice *choice);

/* Call after the summary has taken a record that declares measures. Fails with -ENOMEM. */
int choice_follow(struct choice *choice, struct summary *summary,
                  const struct trace_measures *measures, const struct trace_record *record);

/*
 * Call after the summary has taken a sample in the range. Returns 1 and its column if the stream is
 * to return it, or 0, or -ENOMEM. `shares_running` says whether it stands for running time.
 */
int choice_take_sample(struct choice *choice, struct summary *summary, uint32_t *column,
                       bool *shares_running);

/* How much of the time from `start` to `end` the shown event was not being sampled. */
uint64_t choice_unsampled_time(const struct choice *choice, const struct summary *summary,
                               uint64_t start, uint64_t end);

/*
 * Fails if no such measure has been declared so far: with -ENODATA if it is a standard one, and
 * else with CHOICE_NO_SUCH_MEASURE and a list of those that there are.
 */
int choice_check(const struct choice *choice, const struct summary *summary, struct error *error);

/* Appends the measures on offer. Returns the index of the chosen one, or -ENOMEM. */
ssize_t choice_list(const struct choice *choice, const struct summary *summary,
                    struct measure_list *list);

/* Appends a sentence if samples in the range are of events that are not on offer. */
void choice_explain_omissions(const struct choice *choice, const struct summary *summary,
                              struct buffer *out);
