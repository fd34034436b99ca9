/* The labels of a record, which are `key=value` lines. No state. */
#pragma once

#include "base/cursor.h"
#include "trace/records.h"

/* Neither is escaped. */
struct label {
    struct trace_bytes key;
    struct trace_bytes value;
};

/* Takes the next label from a cursor over the text. Returns false at its end. */
bool labels_next(struct cursor *in, struct label *label);
/* `wanted` is `KEY=VALUE`, or `KEY` for any value. */
bool labels_have(struct trace_bytes labels, const char *wanted);
bool label_has_key(const struct label *label, const char *key, size_t size);
