/* One of a snapshot's stacks, as its reports show it. Private to snapshot. No state. */
#pragma once

#include <jansson.h>

#include "snapshot/snapshot.h"

/* The frames' labels, root first. NULL without memory. */
json_t *report_stack_labels(const struct snapshot *snapshot, uint32_t stack);
/* The same frames as objects, with their files and lines. NULL without memory. */
json_t *report_stack_frames(const struct snapshot *snapshot, uint32_t stack);
/* One line for each frame, leaf first. */
void report_stack_put_text(struct buffer *out, const struct snapshot *snapshot, uint32_t stack);
