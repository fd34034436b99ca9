#include "runtimes/node/positions.h"

/* The first two bytecodes are prefixes that widen the next one's operands. */
#define PREFIXES 2
#define MAGLEV_HEADER_SIZE 16

struct node_position node_unpack_position(uint64_t bits)
{
    /* With the lowest bit set it is a line of C++. */
    uint32_t character = bits & 1 ? 0 : bits >> 1 & ((1u << 30) - 1);
    return (struct node_position){character - 1, bits >> 31 & 0xffff};
}

bool node_next_position(struct node_positions *positions, uint32_t *offset,
                        struct node_position *position)
{
    if (!cursor_left(&positions->in))
        return false;
    positions->sum_of_offsets += (uint32_t)cursor_uleb(&positions->in) >> positions->flag_bits;
    uint64_t zigzag = cursor_uleb(&positions->in);
    positions->bits += zigzag >> 1 ^ -(zigzag & 1);
    /* The offsets count from -1, which stands for a function's entry. */
    *offset = positions->sum_of_offsets ? (uint32_t)(positions->sum_of_offsets - 1) : 0;
    *position = node_unpack_position(positions->bits);
    return !positions->in.failed && positions->sum_of_offsets < INT32_MAX;
}

bool node_seek_bytecode(struct node_baseline *baseline, uint32_t bytecode)
{
    size_t kinds = cursor_left(&baseline->sizes) / (1 + PREFIXES);
    if (!baseline->has_begun)
        baseline->machine = (uint32_t)cursor_uleb(&baseline->offsets);
    baseline->has_begun = true;
    while (baseline->bytecode < bytecode && !baseline->offsets.failed) {
        uint8_t code = cursor_byte(&baseline->bytecodes);
        unsigned scale = code < PREFIXES ? code + 1u : 0;
        if (scale)
            code = cursor_byte(&baseline->bytecodes);
        unsigned size = code < kinds ? baseline->sizes.at[scale * kinds + code] : 0;
        if (size == 0 || baseline->bytecodes.failed)
            return false;
        cursor_take(&baseline->bytecodes, size - 1);
        baseline->bytecode += size + (scale != 0);
        baseline->machine += (uint32_t)cursor_uleb(&baseline->offsets);
    }
    return baseline->bytecode == bytecode && !baseline->offsets.failed;
}

struct node_safepoints node_open_safepoints(struct cursor table, uint64_t count_offset,
                                            bool is_maglev)
{
    cursor_take(&table, count_offset);
    uint32_t count = (uint32_t)cursor_fixed(&table, sizeof(count));
    /* Whether entries have exits, and then three bits for each size. */
    uint32_t shape = (uint32_t)cursor_fixed(&table, sizeof(shape));
    if (is_maglev)
        cursor_take(&table, MAGLEV_HEADER_SIZE - count_offset - 8);
    struct node_safepoints safepoints = {table, count, shape >> 4 & 7, shape >> 7 & 7,
                                         (uint8_t)((shape >> 1 & 7) + is_maglev)};
    if (!(shape & 1) || safepoints.address_size - 1u >= sizeof(uint32_t))
        safepoints.left = 0;
    return safepoints;
}

bool node_next_safepoint(struct node_safepoints *safepoints, struct node_safepoint *call)
{
    struct cursor *in = &safepoints->in;
    while (safepoints->left && !in->failed) {
        safepoints->left--;
        call->original = (uint32_t)cursor_fixed(in, safepoints->address_size);
        call->point = (uint32_t)cursor_fixed(in, safepoints->index_size) - 1;
        call->exit = (uint32_t)cursor_fixed(in, safepoints->address_size) - 1;
        cursor_take(in, safepoints->rest_size);
        if (!in->failed && call->exit != UINT32_MAX && call->original < call->exit)
            return true;
    }
    return false;
}
