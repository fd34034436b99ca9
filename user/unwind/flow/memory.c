#include "unwind/flow/memory.h"

#include <xxhash.h>

#include "base/cleanup.h"
#include "os/clock.h"

#define LEAST_PLACES 1024
#define RANGES 128
/* A long run of code with one rule, as in a numerical kernel, is costly to follow from each place.
 */
#define LEAST_RANGE 1024
/* A search may have failed only because the file did not answer, or the code was not yet whole. */
#define FAILURE_NS NS_PER_SECOND

struct place_memo {
    uint64_t key;
    struct flow_memo memo;
};

struct range_memo {
    uint64_t file;
    struct address_range range;
    struct flow_memo memo;
};

struct flow_memos {
    struct range_memo ranges[RANGES];
    size_t ranges_put;
    size_t place_count;
    struct place_memo places[];
};

void flow_memory_deinit(struct flow_memory *memory)
{
    free(TAKE(memory->memos));
}

static uint64_t key_of(const struct flow_question *question)
{
    const struct flow_query *query = &question->query;
    uint64_t alignment = query->sp ? 1 + query->sp % FLOW_ALIGNMENT : 0;
    uint64_t words[] = {question->file, query->pc - question->bias,
                        alignment << 2 | (uint64_t)query->lacks_fp << 1 | query->interrupted};
    return XXH3_64bits(words, sizeof(words)) | 1ull << 63;
}

const struct flow_memo *flow_memory_get(const struct flow_memory *memory,
                                        const struct flow_question *question)
{
    const struct flow_memos *memos = memory->memos;
    if (!memos)
        return NULL;
    uint64_t key = key_of(question);
    const struct place_memo *place = &memos->places[key % memos->place_count];
    if (place->key == key &&
        (place->memo.rule.is_found || memory->now < place->memo.made_at + FAILURE_NS))
        return &place->memo;
    if (!question->query.interrupted || question->query.lacks_fp || question->query.is_generated)
        return NULL;
    /* The newest first. */
    for (size_t back = 1; back <= MIN(memos->ranges_put, (size_t)RANGES); back++) {
        const struct range_memo *range = &memos->ranges[(memos->ranges_put - back) % RANGES];
        if (range->file == question->file &&
            address_range_has(range->range, question->query.pc - question->bias))
            return &range->memo;
    }
    return NULL;
}

static struct flow_memos *create(size_t size)
{
    size_t count = MAX(size / sizeof(struct place_memo), (size_t)LEAST_PLACES);
    struct flow_memos *memos = calloc(1, sizeof(*memos) + count * sizeof(struct place_memo));
    if (memos)
        memos->place_count = count;
    return memos;
}

void flow_memory_put(struct flow_memory *memory, const struct flow_question *question,
                     const struct flow_result *result)
{
    if (question->query.is_generated && result->rule.is_found)
        return;
    if (!memory->memos)
        memory->memos = create(memory->size);
    struct flow_memos *memos = memory->memos;
    if (!memos)
        return;
    struct flow_memo memo = {result->rule, clock_now()};
    uint64_t key = key_of(question);
    memos->places[key % memos->place_count] = (struct place_memo){key, memo};
    uint32_t hash = flow_rule_hash(&result->rule);
    array_for_each(span, &result->spans) {
        uint64_t start = span->start - question->bias;
        if (result->rule.is_sure && span->hash == hash && span->size >= LEAST_RANGE)
            memos->ranges[memos->ranges_put++ % RANGES] =
                (struct range_memo){question->file, {start, start + span->size}, memo};
    }
}
