/*
 * What a recording does to its engine. The control thread's. A slot's life is:
 *
 *     claim, attach; any number of configure, open_gate, close_gate, settle; detach; free
 */
#pragma once

#include "engine/engine.h"
#include "engine/messages.h"
#include "engine/plugin.h"

const struct engine_resources *engine_resources(const struct engine *engine);
/* The state of a plug-in, by its place in the engine's options. */
void *engine_plugin(const struct engine *engine, size_t index);

/* Returns a slot, or -EBUSY. */
int engine_claim_slot(struct engine *engine);
/* The observer is borrowed until the slot is detached. */
void engine_attach_slot(struct engine *engine, unsigned slot, const struct slot_observer *observer);
/* Only while the gate is closed. `is_broad` says that the slot may want any process. */
void engine_configure_slot(struct engine *engine, unsigned slot, const struct rs_slot *settings,
                           bool is_broad);
void engine_restart_slot(struct engine *engine, unsigned slot);
void engine_set_gate(struct engine *engine, unsigned slot, bool is_open);
/* After the gate has closed: waits for the writers in flight, and stops reading the counters. */
void engine_settle_slot(struct engine *engine, unsigned slot);
void engine_detach_slot(struct engine *engine, unsigned slot);
/* Whether the dispatch thread has let go of it. The engine's descriptor is readable once it has. */
bool engine_slot_is_detached(const struct engine *engine, unsigned slot);
/* For a slot that is detached, or was never attached. */
void engine_free_slot(struct engine *engine, unsigned slot);

/* Before any output's own losses. */
struct slot_counts {
    uint64_t taken; /* by the kernel's own counters */
    uint64_t lost;
    uint64_t by_stop[RS_STOP_COUNT];
};

struct slot_counts engine_slot_counts(const struct engine *engine, unsigned slot);
/* Whether the side band has lost notices, so that the slot needs a rundown. */
bool engine_has_lost_notices(const struct engine *engine, unsigned slot);
void engine_clear_lost_notices(struct engine *engine, unsigned slot);

/* Returns the bit of an output that is free, or 0. */
uint64_t engine_claim_output(struct engine *engine);
void engine_free_output(struct engine *engine, uint64_t output);

bool engine_has_room(const struct engine *engine);

/* The functions that push go between engine_hold and engine_release. */

/* `extra` bytes follow the message. Never NULL. */
struct message *engine_push(struct engine *engine, uint64_t time, enum message_type type,
                            unsigned slot, uint64_t outputs, size_t extra);
void engine_push_record(struct engine *engine, uint64_t time, uint64_t outputs,
                        const struct trace_record *record);
/* Each CPU's counters. The outputs in `needed_by` are sure to get them. */
void engine_push_counters(struct engine *engine, unsigned slot, uint64_t needed_by);

/* Holds, pushes at the present time and releases. The record is never dropped. */
void engine_send_record(struct engine *engine, uint64_t outputs, const struct trace_record *record);
