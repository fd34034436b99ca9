#include "trace/ballast.h"

#include "base/cursor.h"
#include "base/text.h"
#include "trace/allowance.h"
#include "trace/definitions.h"

/* In an export that needs the most. The rest of each byte's allowance is for all else. */
#define MEMORY_FOR_A_NODE 168
#define WORK_FOR_A_BYTE (ALLOWANCE_WORK_FOR_A_BYTE / 4 * 3)
/* The numbers and marks in a frame's line of perf-script. */
#define LINE_SIZE 48
/* A new frame's text is kept several times over, and memory is scarcer than work. */
#define WEIGHT_OF_A_FRAME 24

void ballast_forget(struct ballast *ballast)
{
    for (size_t type = 0; type < COUNT_OF(ballast->lengths); type++)
        array_free(&ballast->lengths[type]);
}

size_t ballast_bytes(const struct ballast *ballast)
{
    size_t bytes = 0;
    for (size_t type = 0; type < COUNT_OF(ballast->lengths); type++)
        bytes += array_bytes(&ballast->lengths[type]);
    return bytes;
}

static uint64_t length_of(const struct ballast *ballast, enum trace_type type, uint64_t id)
{
    return id - 1 < ballast->lengths[type].count ? ballast->lengths[type].items[id - 1] : 0;
}

static void define(struct ballast *ballast, enum trace_type type, uint64_t length)
{
    (void)array_push(&ballast->lengths[type], (uint32_t)MIN(length, UINT32_MAX));
}

/* At most, once it is escaped. */
static uint64_t shown_length(struct trace_bytes text)
{
    uint64_t length = text.size;
    for (struct cursor in = cursor_over(text.data, text.size); cursor_left(&in);)
        length += (uint8_t)(cursor_byte(&in) - ' ') > '~' - ' ' ? 3 : 0;
    return length;
}

static void add_frame(struct ballast *ballast, const struct trace_frame *frame)
{
    uint64_t module = length_of(ballast, TRACE_MODULE, frame->module);
    uint64_t name = frame->name ? length_of(ballast, TRACE_STRING, frame->name) : module;
    define(ballast, TRACE_FRAME, LINE_SIZE + name + module);
    ballast->text += WEIGHT_OF_A_FRAME * name;
}

static void add_stack(struct ballast *ballast, const struct trace_stack *stack)
{
    uint64_t length = length_of(ballast, TRACE_STACK, stack->parent);
    for (struct cursor in = cursor_over(stack->frames.data, stack->frames.size); cursor_left(&in);
         ballast->nodes++)
        define(ballast, TRACE_STACK, length += length_of(ballast, TRACE_FRAME, cursor_uleb(&in)));
}

/* perf-script has a wait as blocked and as waiting for a CPU, and a long part at both its ends. */
static uint64_t times_printed(const struct trace_record *record)
{
    if (record->type != TRACE_WAIT)
        return 1;
    return 2u + (record->wait.blocked > NS_PER_MS) + (record->wait.runnable > NS_PER_MS);
}

void ballast_add(struct ballast *ballast, const struct trace_record *record)
{
    const uint64_t *stack = trace_references_of(record).stack;
    if (stack)
        ballast->text += length_of(ballast, TRACE_STACK, *stack) * times_printed(record);
    else if (record->type == TRACE_STRING)
        define(ballast, TRACE_STRING, shown_length(record->string.text));
    else if (record->type == TRACE_MODULE)
        define(ballast, TRACE_MODULE, shown_length(record->module.path));
    else if (record->type == TRACE_FRAME)
        add_frame(ballast, &record->frame);
    else if (record->type == TRACE_STACK)
        add_stack(ballast, &record->stack);
}

uint64_t ballast_least_size(const struct ballast *ballast)
{
    return MAX(ballast->nodes * MEMORY_FOR_A_NODE / ALLOWANCE_MEMORY_FOR_A_BYTE,
               ballast->text / WORK_FOR_A_BYTE);
}
