#include "unwind/flow/memory.h"

#include <xxhash.h>

#include "base/cleanup.h"

#define MEMOS 1024
/* A search may have failed only because the file did not answer. */
#define FAILURE_NS 5000000000ull

struct flow_memo {
    uint64_t key;
    uint64_t made_at;
    struct flow_rule rule;
};

void flow_memory_deinit(struct flow_memory *memory)
{
    free(TAKE(memory->memos));
}

uint64_t flow_memory_key(uint64_t file, uint64_t bias, const struct flow_query *query)
{
    uint64_t alignment = query->sp ? 1 + query->sp % FLOW_ALIGNMENT : 0;
    uint64_t words[] = {file, query->pc - bias,
                        alignment << 2 | (uint64_t)query->lacks_fp << 1 | query->interrupted};
    return XXH3_64bits(words, sizeof(words)) | 1ull << 63;
}

bool flow_memory_get(const struct flow_memory *memory, uint64_t key, struct flow_rule *rule)
{
    const struct flow_memo *memo = memory->memos ? &memory->memos[key % MEMOS] : NULL;
    if (!memo || memo->key != key ||
        (!memo->rule.is_found && memory->now - memo->made_at > FAILURE_NS))
        return false;
    *rule = memo->rule;
    return true;
}

void flow_memory_put(struct flow_memory *memory, uint64_t key, const struct flow_rule *rule)
{
    if (!memory->memos)
        memory->memos = calloc(MEMOS, sizeof(*memory->memos));
    if (memory->memos)
        memory->memos[key % MEMOS] = (struct flow_memo){key, memory->now, *rule};
}
