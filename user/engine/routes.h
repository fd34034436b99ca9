/* Where the dispatch thread sends things: the attached slots and their outputs. That thread's. */
#pragma once

#include "engine/state.h"

#define MAX_OUTPUTS 64

struct routes {
    struct slot_state *slots[RS_SLOTS]; /* NULL for one that is not attached */
    struct queue *queues[MAX_OUTPUTS];
    uint64_t outputs; /* bit set of those that have a queue */
    unsigned cpu_count;
    /* The place in the order of the item in hand, and how much earlier its true time is. */
    uint64_t time;
    uint64_t late;
};

uint64_t routes_outputs_of(const struct routes *routes, uint32_t slots);
/* Leaves out the outputs whose queues are full. */
uint64_t routes_with_room(const struct routes *routes, uint64_t outputs);
/* Stamps the record as the item in hand. `module` is for a mapping, and else NULL. */
void routes_put(const struct routes *routes, uint64_t outputs, struct trace_record record,
                struct module *module, enum queue_priority priority);

/* Counts as lost those of a CPU's samples, up to the number `taken`, that have not come. */
void routes_note_gap(const struct routes *routes, struct slot_state *slot, uint64_t cpu,
                     uint64_t taken);
void routes_take_counters(const struct routes *routes, const struct message *message);
/* Takes a message that opens, writes to, cuts or closes outputs. */
void routes_take_output_message(struct routes *routes, const struct message *message);
