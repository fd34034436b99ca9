/* How an output's queue and encoder are set up, and what they report. No state. */
#pragma once

#include "async/event.h"
#include "base/budget.h"
#include "output/storage.h"
#include "symbols/kallsyms.h"
#include "trace/records.h"

struct queue_options {
    struct storage *storage; /* borrowed */
    unsigned cpu_count;
    struct budget *budget;
    struct kallsyms *kallsyms;
    size_t queue_limit;
    size_t intern_limit;
    uint64_t full_size; /* the wake-up is rung when a trace reaches this size, unless it is 0 */
    int wakeup;         /* borrowed; also rung for a sync, a failure and the end of a trace */
    bool opens_at_once; /* create writes the header, and returns the error if that fails */
    bool syncs_at_end;
};

/* The counts are over all of the output's traces. */
struct queue_progress {
    struct trace_totals totals;
    uint64_t known_lost; /* with those that the trace does not have yet */
    uint64_t waits;
    uint64_t lost_events;
    struct task_counts task_events;
    uint64_t bytes;
    uint64_t traces;      /* that have ended */
    uint64_t trace_bytes; /* of the one in hand */
    uint64_t ticket;      /* of the last sync that is done */
    int status;           /* of writing */
    bool done;
};

struct queue_sync {
    uint64_t ticket;
    bool durable;
};
