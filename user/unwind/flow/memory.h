/*
 * Remembers the rules that were found in files, and for a while the places in any code where none
 * was. Zeroed
 * is empty. One thread at a time.
 */
#pragma once

#include "unwind/flow/flow.h"

struct flow_memory {
    struct flow_memos *memos; /* allocated when first needed */
    size_t size;              /* about how many bytes they are to take */
    uint64_t now;             /* the time of the stack in hand, which its owner keeps up to date */
};

/* `file` tells a file's content, or a process's generated code, from any other; `bias` is where it
 * is mapped. */
struct flow_question {
    uint64_t file;
    uint64_t bias;
    struct flow_query query;
};

struct flow_memo {
    struct flow_rule rule;
    uint64_t made_at;
};

void flow_memory_deinit(struct flow_memory *memory);

/* NULL if it has none. Valid until the next flow_memory_put. */
const struct flow_memo *flow_memory_get(const struct flow_memory *memory,
                                        const struct flow_question *question);
void flow_memory_put(struct flow_memory *memory, const struct flow_question *question,
                     const struct flow_result *result);
