/*
 * Remembers the rules that were found in files, and for a while the places where none was. Zeroed
 * is empty. One thread at a time.
 */
#pragma once

#include "unwind/flow/flow.h"

struct flow_memory {
    struct flow_memo *memos; /* allocated when first needed */
    uint64_t now;            /* for its owner to keep up to date */
};

void flow_memory_deinit(struct flow_memory *memory);

/* `file` tells the file's content from any other's, and `bias` is where it is mapped. */
uint64_t flow_memory_key(uint64_t file, uint64_t bias, const struct flow_query *query);
bool flow_memory_get(const struct flow_memory *memory, uint64_t key, struct flow_rule *rule);
void flow_memory_put(struct flow_memory *memory, uint64_t key, const struct flow_rule *rule);
