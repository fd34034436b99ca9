/*
 * A measure, and the rules by which each kind adds up. Analysis keeps the same few sums for every
 * stack, whatever the trace declares, and a measure's value is worked out from them. So a new
 * measure needs nothing here, unless it has a new `sum`. No state.
 */
#pragma once

#include "trace/measures.h"

/* What was seen at a stack. Its samples are of one event, which is kept beside it as a column. */
struct sums {
    uint64_t samples;
    uint64_t weight;      /* of the samples, in their event's unit */
    uint64_t wall_weight; /* of those that share out their thread's running time */
    uint64_t waited;      /* nanoseconds blocked, or waiting for a CPU */
    uint64_t running;     /* nanoseconds: its share of its thread's exact time on a CPU */
};

/* A column numbers a sampled event within one stream. This one is the shown event's, and waits'. */
#define MEASURE_MAIN_COLUMN 0

struct measure {
    char name[TRACE_NAME_SIZE];
    char unit[TRACE_NAME_SIZE];
    enum trace_sum sum;

    /* These are of the event that a sampled measure has the weights of. */
    char event[TRACE_NAME_SIZE]; /* "" if unknown */
    uint32_t column;
    uint64_t frequency; /* at its first sample in the range */
    uint64_t period;
    bool rate_changes;
    uint64_t samples_in_range; /* whether or not they passed the filter */

    /* These are set in a profile, and are of what passed the filter. */
    uint64_t total;
    uint64_t samples;
};

/* Whether it is the weights of samples, so that it has an event, a count and sampling noise. */
static inline bool measure_is_sampled(const struct measure *measure)
{
    return measure->sum == TRACE_SUM_WEIGHTS;
}

static inline bool measure_has_waits(const struct measure *measure)
{
    return measure->sum == TRACE_SUM_WAITS || measure->sum == TRACE_SUM_ELAPSED;
}

static inline bool measure_has_running(const struct measure *measure)
{
    return measure->sum == TRACE_SUM_ELAPSED;
}

/* Whether its values are nanoseconds. */
static inline bool measure_is_time(const struct measure *measure)
{
    return strcmp(measure->unit, TRACE_UNIT_TIME) == 0;
}

/* Whether its values are numbers of events. */
static inline bool measure_is_count(const struct measure *measure)
{
    return strcmp(measure->unit, TRACE_UNIT_COUNT) == 0;
}

/* The name that tells another tool what it is: a count of events goes by its event's. */
static inline const char *measure_type_name(const struct measure *measure)
{
    return measure_is_count(measure) && *measure->event ? measure->event : measure->name;
}

static inline uint64_t measure_value(const struct measure *measure, uint32_t column,
                                     const struct sums *sums)
{
    switch (measure->sum) {
    case TRACE_SUM_WEIGHTS:
        return column == measure->column ? sums->weight : 0;
    case TRACE_SUM_WAITS:
        return sums->waited;
    case TRACE_SUM_ELAPSED:
        return sums->waited + sums->running;
    }
    return 0;
}

/* The samples of the measure's own event; for a measure of waits, those of the shown event. */
static inline uint64_t measure_samples(const struct measure *measure, uint32_t column,
                                       const struct sums *sums)
{
    return column == measure->column ? sums->samples : 0;
}

static inline void sums_add(struct sums *sums, const struct sums *more)
{
    sums->samples += more->samples;
    sums->weight += more->weight;
    sums->wall_weight += more->wall_weight;
    sums->waited += more->waited;
    sums->running += more->running;
}

/* `part` in `whole` of an amount, rounded down. */
static inline uint64_t measure_share(uint64_t amount, uint64_t part, uint64_t whole)
{
    return whole ? (uint64_t)((unsigned __int128)amount * part / whole) : 0;
}

/* The measure that a declaration is of, in the main column and with nothing counted. */
struct measure measure_of_declaration(const struct trace_declaration *declaration);

/*
 * What can be said of a measure by its name alone, before any trace is read. A name that is not a
 * standard one is taken for that of a sampled event, and NULL for the default.
 */
struct measure measure_by_name(const char *name);
/* The name of the standard measure that adds up in this way. */
const char *measure_standard_name(enum trace_sum sum);

/* Ends a sentence about an option or a parameter that got no possible name. */
#define MEASURE_CHOICES "names a sampled event, or takes cpu, off-cpu or wall"
/* Whether the text is made of the characters that measures' and events' names are. */
bool measure_is_name(const char *text);
