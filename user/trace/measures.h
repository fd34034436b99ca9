/*
 * The measures that are in force at one point of a trace: those that its measure records declare
 * or, where it has none, those that its start or settings record implies. No analysis or format
 * knows a measure by name. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "trace/records.h"

/* What is shown unless the user chooses: the weights of a trace's main event, whichever it is. */
#define TRACE_DEFAULT_MEASURE "cpu"
#define TRACE_UNIT_TIME "nanoseconds"
#define TRACE_UNIT_COUNT "count"

/* Declarations beyond these are passed over. */
#define TRACE_MAX_EVENTS 16
#define TRACE_MAX_MEASURES (TRACE_MAX_EVENTS + 8)
#define TRACE_NAME_SIZE 128

/* A measure record, with its texts escaped and cut. */
struct trace_declaration {
    char name[TRACE_NAME_SIZE];
    char unit[TRACE_NAME_SIZE];
    char event_name[TRACE_NAME_SIZE];
    enum trace_sum sum;
    uint32_t event; /* less than TRACE_MAX_EVENTS */
    uint64_t frequency;
    uint64_t period;
};

struct trace_measures {
    struct trace_declaration items[TRACE_MAX_MEASURES];
    size_t count;
    bool are_implied; /* and so the next measure record replaces them all */
};

/* Whether a record of this type changes the measures. */
static inline bool trace_declares_measures(enum trace_type type)
{
    return type == TRACE_START || type == TRACE_SETTINGS || type == TRACE_MEASURE;
}

/* Whether more measure records may follow one of this type, with no new start or settings. */
static inline bool trace_measures_may_follow(enum trace_type type)
{
    return trace_declares_measures(type) || type == TRACE_CLOCK;
}

/* Takes a record that declares measures. Fails with -ENOMEM. */
int trace_measures_apply(struct trace_measures *measures, const struct trace_record *record);

/* The measure with this name, or else the weights of the event with this name; or NULL. */
const struct trace_declaration *trace_measures_find(const struct trace_measures *measures,
                                                    const char *name);

/*
 * The measures that a trace of the clock and of waits implies; the default one comes first. Their
 * names mean the same in every trace, and so something is known of them before one is read.
 */
const struct trace_measures *trace_standard_measures(void);
