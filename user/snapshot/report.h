/* A snapshot for programs, and for people. No state. */
#pragma once

#include <jansson.h>

#include "snapshot/snapshot.h"

/* NULL without memory. */
json_t *snapshot_json(const struct snapshot *snapshot);
void snapshot_put_text(struct buffer *out, const struct snapshot *snapshot);
