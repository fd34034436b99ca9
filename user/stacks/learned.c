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

bool learned_set(struct rs_learned *block, size_t first, size_t end, uint32_t rule)
{
    unsigned used = 0;
    for (size_t place = 0; place < RS_BLOCK_SIZE; place++)
        if (place < first || place >= end)
            used |= 1u << RS_CHOICE(block->choices[place / 2], place);
    unsigned choice = 0;
    for (unsigned i = RS_BLOCK_RULES; i > 0; i--) {
        bool is_used = used >> i & 1;
        if (is_used && block->rules[i - 1] == rule) {
            choice = i;
            break;
        }
        choice = is_used ? choice : i;
    }
    if (choice == 0)
        return false;
    block->rules[choice - 1] = rule;
    for (size_t place = first; place < end; place++)
        set_choice(block, place, choice);
    return true;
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

static void teach_block(struct kernel *kernel, const struct learned_code *code,
                        const struct piece *piece, const struct piece *end)
{
    uint64_t place = piece->block + code->to_place;
    if (code->generated) {
        __u64 words[RS_BLOCK_SIZE / 8];
        if (!code->generated->read(code->generated->context, piece->block, words, sizeof(words)))
            return;
        place += rs_generated_space(code->image, words);
    }
    struct rs_learned known;
    kernel_get_learned(kernel, place / RS_BLOCK_SIZE, &known);
    struct rs_learned block = known;
    for (; piece < end; piece++) {
        if (learned_set(&block, piece->first, piece->end, piece->rule) || !piece->is_wanted)
            continue;
        block = (struct rs_learned){0};
        learned_set(&block, piece->first, piece->end, piece->rule);
    }
    if (memcmp(&block, &known, sizeof(block)) != 0)
        kernel_set_learned(kernel, place / RS_BLOCK_SIZE, &block);
}

void learned_teach(struct kernel *kernel, const struct learned_code *code, uint64_t address,
                   const struct flow_lesson *lesson)
{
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
        teach_block(kernel, code, list + first, list + end);
    }
}
