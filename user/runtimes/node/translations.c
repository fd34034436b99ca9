#include "runtimes/node/translations.h"

#include "base/array.h"

/* In deoptimization data. A point's second element is where its translation starts. */
#define POINT_ELEMENTS 3

enum opcode {
    LAST_INTERPRETED_FRAME = 1,
    LAST_JAVASCRIPT_FRAME = 3,
    BEGIN = 14,
    BEGIN_WITH_FEEDBACK = 15,
    /* Takes operations from an earlier translation. Each higher byte has the count within it. */
    MATCH = UINT8_MAX,
};

struct format {
    size_t first_point;
    uint8_t match;        /* the byte for MATCH */
    const char *operands; /* a digit for each opcode */
};

static const struct format format_12 = {11, 43, "53332134332100331111111111111111111101111121"};
static const struct format format_13 = {12, 44, "643321343331003311101111111111111111101111121"};

struct operation {
    uint8_t opcode;
    uint64_t operands[6];
};

static bool take_operation(const struct format *format, struct cursor *in,
                           struct operation *operation)
{
    uint8_t byte = cursor_byte(in);
    *operation = (struct operation){byte < format->match ? byte : MATCH,
                                    {byte > format->match ? byte - format->match - 1u : 0}};
    for (int i = 0; byte <= format->match && i < format->operands[byte] - '0'; i++)
        operation->operands[i] = cursor_uleb(in);
    return !in->failed;
}

static bool take_begin(const struct format *format, struct cursor *in, uint64_t start,
                       struct operation *begin)
{
    return cursor_take(in, start) && take_operation(format, in, begin) &&
           (begin->opcode == BEGIN || begin->opcode == BEGIN_WITH_FEEDBACK);
}

bool node_translate(uint64_t major, struct cursor data, struct cursor translations, uint32_t point,
                    size_t *effort, struct node_translation *out)
{
    const struct format *format = major == 12 ? &format_12 : &format_13;
    cursor_take(&data, 8 * (format->first_point + POINT_ELEMENTS * (size_t)point + 1));
    uint64_t start = cursor_fixed(&data, 8) >> 32;
    struct cursor own = translations;
    struct cursor earlier = translations;
    struct operation begin;
    struct operation other;
    /* Its operands are the distance to the earlier translation, and then two counts of frames. */
    if (data.failed || !take_begin(format, &own, start, &begin) || begin.operands[0] > start ||
        !take_begin(format, &earlier, start - begin.operands[0], &other))
        return false;
    out->count = 0;
    /* A signed operand has its sign in the lowest bit. */
    for (uint64_t frames = begin.operands[2] >> 1, matches = 0; frames;) {
        bool has_other = take_operation(format, &earlier, &other) && other.opcode != MATCH;
        struct operation operation = {.opcode = MATCH, .operands = {matches}};
        if (*effort == 0 || (!matches && !take_operation(format, &own, &operation)))
            return false;
        --*effort;
        if (operation.opcode == MATCH) {
            if (!has_other || !operation.operands[0])
                return false;
            matches = operation.operands[0] - 1;
            operation = other;
        }
        if (operation.opcode == BEGIN || operation.opcode == BEGIN_WITH_FEEDBACK ||
            out->count == NODE_MAX_TRANSLATED)
            return false;
        frames -= operation.opcode <= LAST_JAVASCRIPT_FRAME;
        if (operation.opcode <= LAST_INTERPRETED_FRAME)
            out->literals[out->count++] = (uint32_t)(operation.operands[1] >> 1);
    }
    return out->count > 0;
}
