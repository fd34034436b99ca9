#include "stacks/learned.h"

#include "base/cleanup.h"

/* One lesson takes at most this part of the map, so that it does not push out itself. */
#define MAP_PARTS 4

/* The bytes of a span that lie in one block. */
struct piece {
    uint64_t block; /* where it starts in the process */
    uint64_t distance;
    uint8_t first;
    uint8_t end;
    bool is_wanted; /* it has the frame's own address */
    uint32_t rule;
};

struct pieces {
    ARRAY(struct piece) list;
};

static void pieces_deinit(struct pieces *pieces)
{
    array_free(&pieces->list);
}

static void set_choice(struct rs_learned *block, size_t place, unsigned choice)
{
    unsigned shift = place % 2 * 4;
    __u8 *byte = &block->choices[place / 2];
    *byte = (__u8)((*byte & ~(15u << shift)) | choice << shift);
}

bool learned_set(struct rs_learned *block, size_t first, size_t end, struct learned_rule rule)
{
    unsigned used = 0;
    for (size_t place = 0; place < RS_BLOCK_SIZE; place++)
        if (place < first || place >= end)
            used |= 1u << RS_CHOICE(block->choices[place / 2], place);
    unsigned choice = 0;
    for (unsigned i = RS_BLOCK_RULES; i > 0; i--) {
        bool is_used = used >> i & 1;
        if (is_used && block->rules[i - 1] == rule.rule &&
            block->witness_of[i - 1] == rule.witness) {
            choice = i;
            break;
        }
        choice = is_used ? choice : i;
    }
    if (choice == 0)
        return false;
    block->rules[choice - 1] = rule.rule;
    block->witness_of[choice - 1] = rule.witness;
    for (size_t place = first; place < end; place++)
        set_choice(block, place, choice);
    return true;
}

static uint8_t witness_at(const struct rs_learned *block, size_t place)
{
    unsigned choice = RS_CHOICE(block->choices[place / 2], place);
    return choice ? block->witness_of[choice - 1] : 0;
}

uint8_t learned_add_witness(struct rs_learned *block, struct rs_witness witness)
{
    size_t uses[RS_BLOCK_WITNESSES + 1] = {0};
    for (size_t place = 0; place < RS_BLOCK_SIZE; place++)
        uses[witness_at(block, place)]++;
    uint8_t number = 1;
    for (uint8_t each = 1; each <= RS_BLOCK_WITNESSES; each++) {
        const struct rs_witness *known = &block->witnesses[each - 1];
        if (known->distance == witness.distance && known->hash == witness.hash)
            return each;
        /* One at the same place is of code that has been written over. */
        if (known->distance == witness.distance)
            uses[each] = 0;
        number = uses[each] < uses[number] ? each : number;
    }
    for (size_t place = 0; place < RS_BLOCK_SIZE; place++)
        if (witness_at(block, place) == number)
            set_choice(block, place, 0);
    block->witnesses[number - 1] = witness;
    return number;
}

static int cut_span(struct pieces *pieces, const struct learned_code *code, uint64_t address,
                    const struct flow_span *span)
{
    uint64_t end = MIN(span->start + span->size, code->range.end);
    for (uint64_t at = MAX(span->start, code->range.start); at < end;) {
        uint64_t first = (at + code->to_place) % RS_BLOCK_SIZE;
        uint64_t size = MIN(end - at, RS_BLOCK_SIZE - first);
        uint64_t block = at - first;
        struct piece piece = {.block = block,
                              .distance = block > address ? block - address
                                                          : (address - block) & -RS_BLOCK_SIZE,
                              .first = (uint8_t)first,
                              .end = (uint8_t)(first + size),
                              .is_wanted = address - at < size,
                              .rule = span->rule};
        if (array_push(&pieces->list, piece))
            return -1;
        at += size;
    }
    return 0;
}

static int compare_pieces(const void *left, const void *right)
{
    const struct piece *a = left;
    const struct piece *b = right;
    if (a->distance != b->distance)
        return COMPARE(a->distance, b->distance);
    return a->block != b->block ? COMPARE(a->block, b->block) : COMPARE(a->is_wanted, b->is_wanted);
}

struct teaching {
    struct kernel *kernel;
    const struct learned_code *code;
    uint64_t witness; /* 0 if there is none */
    uint32_t witness_hash;
};

static bool hash_generated(const struct learned_code *code, uint64_t start, uint64_t *space)
{
    __u64 words[RS_BLOCK_SIZE / 8];
    if (!code->generated->read(code->generated->context, start, words, sizeof(words)))
        return false;
    *space = rs_generated_space(code->image, words);
    return true;
}

static uint8_t add_witness(const struct teaching *teaching, uint64_t start,
                           struct rs_learned *block)
{
    int64_t distance = (int64_t)(teaching->witness - start);
    if (!teaching->witness || distance == 0)
        return 0;
    return learned_add_witness(block,
                               (struct rs_witness){(int32_t)distance, teaching->witness_hash});
}

static void teach_block(const struct teaching *teaching, const struct piece *piece,
                        const struct piece *end)
{
    const struct learned_code *code = teaching->code;
    uint64_t start = piece->block;
    uint64_t space = code->to_place;
    if (code->generated && !hash_generated(code, start, &space))
        return;
    struct rs_learned known;
    kernel_get_learned(teaching->kernel, (start + space) / RS_BLOCK_SIZE, &known);
    struct rs_learned block = known;
    struct learned_rule rule = {.witness = add_witness(teaching, start, &block)};
    for (; piece < end; piece++) {
        rule.rule = piece->rule;
        if (learned_set(&block, piece->first, piece->end, rule) || !piece->is_wanted)
            continue;
        block = (struct rs_learned){0};
        rule.witness = add_witness(teaching, start, &block);
        learned_set(&block, piece->first, piece->end, rule);
    }
    if (memcmp(&block, &known, sizeof(block)) != 0)
        kernel_set_learned(teaching->kernel, (start + space) / RS_BLOCK_SIZE, &block);
}

/* An epilogue in a file, which generated code may jump to, does not change. */
static bool find_witness(struct teaching *teaching, uint64_t witness)
{
    _Static_assert(FLOW_WITNESS_SIZE == RS_BLOCK_SIZE, "one function hashes both");
    const struct address_range *range = &teaching->code->range;
    if (!teaching->code->generated || !witness || witness + RS_BLOCK_SIZE <= range->start ||
        witness >= range->end)
        return true;
    uint64_t space;
    teaching->witness = MIN(MAX(witness, range->start), range->end - RS_BLOCK_SIZE);
    if (!hash_generated(teaching->code, teaching->witness, &space))
        return false;
    teaching->witness_hash = RS_WITNESS_HASH(space);
    return true;
}

void learned_teach(struct kernel *kernel, const struct learned_code *code, uint64_t address,
                   const struct flow_lesson *lesson)
{
    struct teaching teaching = {.kernel = kernel, .code = code};
    if (!find_witness(&teaching, lesson->witness))
        return;
    CLEANUP(pieces_deinit) struct pieces pieces = {0};
    for (size_t i = 0; i < lesson->count; i++)
        if (cut_span(&pieces, code, address, &lesson->spans[i]))
            return;
    array_sort(&pieces.list, compare_pieces);
    size_t blocks = kernel_learned_capacity(kernel) / MAP_PARTS;
    for (size_t first = 0, end; first < pieces.list.count && blocks > 0; first = end, blocks--) {
        const struct piece *list = pieces.list.items;
        end = first + 1;
        while (end < pieces.list.count && list[end].block == list[first].block)
            end++;
        teach_block(&teaching, list + first, list + end);
    }
}
