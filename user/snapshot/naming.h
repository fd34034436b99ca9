/*
 * Takes a snapshot's stacks and tasks back out of its trace, so that their names are those that
 * every exporter will show. Private to snapshot. One thread at a time.
 */
#pragma once

#include "snapshot/snapshot.h"
#include "trace/definitions.h"

/* The caller sets the snapshot and the definitions, and zeroes the rest. */
struct snapshot_naming {
    struct snapshot *snapshot;
    const struct trace_definitions *definitions;
    bool failed; /* memory ran out */

    /* Private. */
    struct map texts;
    struct map stacks;       /* by a hash of their frames */
    struct map stacks_by_id; /* by the generation and the trace's id */
    struct map groups;
    struct buffer scratch;
};

void snapshot_naming_deinit(struct snapshot_naming *naming);

/* Gives an index in the snapshot's `stacks`, for an id of the record that was read last. */
uint32_t snapshot_naming_stack(struct snapshot_naming *naming, uint64_t id);
void snapshot_naming_add_task(struct snapshot_naming *naming,
                              const struct trace_snapshot_task *task);
/* Puts the tasks in order. Returns -ENOMEM if anything has failed. */
int snapshot_naming_finish(struct snapshot_naming *naming);
