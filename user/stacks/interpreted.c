#include "stacks/interpreted.h"

#include <string.h>

#include "abi/python.h"

struct interpreted interpreted_of(const struct rs_sample *sample)
{
    const uint64_t *frames = sample_user_frames(sample);
    size_t total = sample->user_frames;
    uint64_t last = total ? frames[total - 1] : 0;
    size_t count = RS_PYTHON_END_COUNT(last);
    /* A forged return address can look like the mark, and must not lead outside the record. */
    const struct rs_copy *copy = sample->has_copy ? sample_after_frames(sample) : NULL;
    if (!RS_PYTHON_IS_END(last) || count + 2 + (copy ? copy->first_frame : 0) > total)
        return (struct interpreted){.stop = RS_STOP_WHOLE, .native_count = total};
    enum rs_stop stop = RS_PYTHON_END_STOP(last);
    size_t native_count = total - 1 - count;
    return (struct interpreted){
        frames + native_count, count,
        stop == RS_STOP_WHOLE || stop == RS_STOP_TOO_DEEP ? stop : RS_STOP_BAD_FRAME, native_count};
}

static void add(struct user_stack *stack, struct code_address place)
{
    if (stack->count < RS_MAX_USER_FRAMES)
        stack->frames[stack->count++] = place;
    else
        stack->stop = RS_STOP_TOO_DEEP;
}

/* The native frame that holds the entry's address; `count` if it is beyond those that are known. */
static size_t find_owner(uint64_t entry, const uint64_t *stack_pointers, size_t first_unwound,
                         size_t from, size_t count)
{
    size_t owner = RS_PYTHON_ENTRY_NATIVE(entry);
    if (owner >= first_unwound)
        for (owner = MAX(from, first_unwound); owner + 1 < count; owner++)
            if ((uint32_t)(entry - stack_pointers[owner]) <
                (uint32_t)(stack_pointers[owner + 1] - stack_pointers[owner]))
                break;
    return owner + 1 < count ? MAX(owner, from) : count;
}

void interpreted_merge(const struct interpreted *interpreted, struct visit *visit,
                       const uint64_t *stack_pointers, size_t first_unwound,
                       struct user_stack *stack)
{
    if (interpreted->count == 0 && interpreted->stop == RS_STOP_WHOLE)
        return;
    struct code_address natives[RS_MAX_USER_FRAMES];
    size_t native_count = stack->count;
    memcpy(natives, stack->frames, native_count * sizeof(*natives));
    stack->count = 0;
    size_t native = 0;
    for (size_t first = 0, end = 0; end < interpreted->count; end++) {
        if (!RS_PYTHON_IS_ENTRY(interpreted->words[end]))
            continue;
        size_t owner = find_owner(interpreted->words[end], stack_pointers, first_unwound, native,
                                  native_count);
        for (; native < owner; native++)
            add(stack, natives[native]);
        for (; first < end; first++) {
            struct code_address place;
            place.module = visit_interpreted(visit, interpreted->words[first], &place.address);
            if (place.module)
                add(stack, place);
        }
        first++;
    }
    /* Native frames beyond a cut would seem to call the last frame before it. */
    bool cut = interpreted->stop == RS_STOP_TOO_DEEP && stack->count;
    for (; !cut && native < native_count; native++)
        add(stack, natives[native]);
    if (cut || stack->stop == RS_STOP_WHOLE)
        stack->stop = interpreted->stop;
}
