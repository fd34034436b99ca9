/* The parts that follow an rs_stack_event. No state. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "abi/record.h"

static inline const void *stack_event_values(const struct rs_stack_event *event)
{
    return event + 1;
}

static inline const uint64_t *stack_event_kernel_frames(const struct rs_stack_event *event)
{
    return (const uint64_t *)(event + 1) + event->value_words;
}

static inline const uint64_t *stack_event_user_words(const struct rs_stack_event *event)
{
    return stack_event_kernel_frames(event) + event->kernel_frames;
}

/* How many of the user words are native frames. The runtimes' frames follow those. */
static inline size_t stack_event_native_count(const struct rs_stack_event *event)
{
    const uint64_t *words = stack_event_user_words(event);
    size_t count = event->user_words;
    if (event->runtime_stop == RS_STOP_NONE)
        return count;
    size_t natives = 0;
    while (natives < count && RS_FRAME_KIND(words[natives]) == RS_FRAME_NATIVE)
        natives++;
    return natives;
}

/* Only for an event that has one. */
static inline const struct rs_copy *stack_event_copy(const struct rs_stack_event *event)
{
    return (const void *)(stack_event_user_words(event) + event->user_words);
}
