/*
 * A recording's slot in the engine: its targets, its gate and its sources. The control thread's.
 *
 *     init; any number of: enable, disable, close, and change while it is closed; detach; deinit
 */
#pragma once

#include "engine/control.h"
#include "recording/narrowing.h"
#include "recording/target.h"
#include "sources/sources.h"

#define SLOT_MAX_DESCRIPTION 1280

struct slot_options {
    struct target *target; /* borrowed */
    struct narrowing narrowing;
    char description[SLOT_MAX_DESCRIPTION]; /* of the target and its narrowing, for the trace */
    enum rs_unwind unwind;
    struct source_settings sources;
};

struct slot {
    struct engine *engine;
    unsigned number;
    struct slot_options options;
    bool is_enabled;
    bool is_gate_open;
    bool has_run;       /* its recording has begun, if only with a pause; the recording sets it */
    uint64_t untracked; /* the kernel's count of children with no room, as far as it is reported */
    uint64_t unadopted; /* older descendants that found no room, and are not reported yet */
};

/*
 * Claims a slot, or returns -EBUSY, and prepares the sources. The observer is borrowed. Deinit is
 * safe after a failure; after success, only once the engine has detached the slot.
 */
int slot_init(struct slot *slot, struct engine *engine, const struct slot_options *options,
              const struct slot_observer *observer, struct error *error);
void slot_deinit(struct slot *slot);
/* After a failure nothing has changed. */
int slot_change(struct slot *slot, const struct slot_options *options, struct error *error);

void slot_enable(struct slot *slot);
/* Stops the sources, which send their last records. */
void slot_disable(struct slot *slot);
/* Disables the slot and closes the gate, without waiting for the writers in flight. */
void slot_seal(struct slot *slot);
/* Seals it and waits for the writers. Then it sends the exact counters, and losses to `outputs`. */
void slot_close(struct slot *slot, uint64_t outputs);

void slot_service(struct slot *slot);
/* Sends a record of each kind of loss since the last call, other than of samples. */
void slot_report_losses(struct slot *slot, uint64_t outputs);
/*
 * For the edge of a trace, while the merge is held: first read, and then push at the edge's time.
 */
void slot_read_edge(const struct slot *slot);
void slot_push_edge(const struct slot *slot, uint64_t time);

int slot_list_targets(const struct slot *slot, struct pid_list *list);
bool slot_covers(const struct slot *slot, pid_t pid);
