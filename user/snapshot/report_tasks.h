/*
 * The part of a snapshot's reports that lists its parked tasks. Each keeps within the snapshot's
 * `memory`, and says if it leaves tasks out. Private to snapshot. No state.
 */
#pragma once

#include <jansson.h>

#include "snapshot/snapshot.h"

/* Sets `task_count`, `tasks` and `tasks_cut`. */
void report_tasks_put_json(json_t *object, const struct snapshot *snapshot);
void report_tasks_put_text(struct buffer *out, const struct snapshot *snapshot);
