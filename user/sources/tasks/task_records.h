/* The trace records that tell of async tasks. They borrow their text. The encoder's thread's. */
#pragma once

#include "async/model.h"
#include "stacks/interner.h"

static inline struct trace_bytes task_labels_bytes(const struct task_labels *labels)
{
    return labels ? (struct trace_bytes){labels->text, labels->size} : (struct trace_bytes){0};
}

/* Writes the definitions that the record needs. */
void task_record_make(struct interner *interner, uint64_t time, const struct task_news *news,
                      struct trace_record *record);
