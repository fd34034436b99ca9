/*
 * All the measures that a series of traces has declared so far, and which are in force. An event's
 * number holds only until the next start or settings record, so events are matched by name: the
 * weights of two different ones are never added. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/measure.h"
#include "base/array.h"
#include "base/buffer.h"

/* A bound for what a hostile file could otherwise make slow. It is also the index of no event. */
#define DECLARED_MAX_EVENTS 64

/* An event that was sampled, with the measure of its weights. */
struct declared_event {
    struct measure measure; /* its name and unit are the latest declared */
    uint64_t companions;    /* a bit for each other event that was ever sampled at the same time */
};

/* What a number in samples stands for now. */
struct declared_number {
    bool is_known;
    uint32_t event; /* an index in `events` */
    uint64_t frequency;
    uint64_t period;
};

struct declared {
    ARRAY(struct declared_event) events;
    ARRAY(struct measure) unsampled; /* one for each of the other kinds of sum */

    /* The rest is of the settings in force. */
    struct declared_number numbers[TRACE_MAX_EVENTS];
    uint64_t sampled;       /* a bit for each event */
    uint32_t default_event; /* that of the default measure */
    uint32_t running_event; /* over whose samples running time is shared out */
};

struct measure_list {
    struct measure *items;
    size_t count;
    size_t capacity;
};

void declared_deinit(struct declared *declared);

/* Puts these in force. Errors, here and below, are -ENOMEM. */
int declared_adopt(struct declared *declared, const struct trace_measures *measures);
/* After damage that may have taken a change of settings: all samples are of unknown events. */
int declared_forget(struct declared *declared);
/* For a file that is passed over, but is known to have waits. */
int declared_add_standard_waits(struct declared *declared);

/* Gives the index of a sample's event, or DECLARED_MAX_EVENTS. Counts the sample if `in_range`. */
int declared_take_sample(struct declared *declared, uint64_t number, bool in_range,
                         uint32_t *event);

/* The index of the event with this name, or DECLARED_MAX_EVENTS. */
uint32_t declared_find_event(const struct declared *declared, const char *name);

static inline uint64_t declared_bit(uint32_t event)
{
    return event < DECLARED_MAX_EVENTS ? 1ull << event : 0;
}

/*
 * Appends the measures of the events whose bits are set, the default one first, and then those that
 * are not sampled. Their names differ. The event `shown` gets the main column.
 */
int declared_list(const struct declared *declared, uint64_t events, uint32_t shown,
                  struct measure_list *list);

static inline uint32_t declared_column(uint32_t event, uint32_t shown)
{
    return event == shown ? MEASURE_MAIN_COLUMN : event + 1;
}

static inline void measure_list_deinit(struct measure_list *list)
{
    array_free(list);
}

/* Appends the names of a list's measures, as in "cpu, page-faults, wall". */
void measure_list_put_names(const struct measure_list *list, struct buffer *out);
