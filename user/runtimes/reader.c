#include "runtimes/reader.h"

#include <string.h>

#include "model/stack_event.h"
#include "runtimes/go.h"

/* What C's thread library has on a stack, above the end that Go knows. */
#define BEYOND_GO_STACK (16 * KIB)

void runtime_reader_init(struct runtime_reader *reader, const struct process_facts *facts)
{
    struct libraries libraries = libraries_find(facts->mappings.items, facts->mappings.count);
    struct library python = libraries.of[RUNTIME_PYTHON];
    struct error ignored;
    *reader = (struct runtime_reader){.has_go = libraries.of[RUNTIME_GO].module != NULL};
    reader->has_python =
        python.module && python_describe_library(python, &reader->python.python, &ignored) == 0;
}

void runtime_reader_deinit(struct runtime_reader *reader)
{
    python_reader_deinit(&reader->python);
}

static struct rs_copy *copy_of(struct sleeper *sleeper)
{
    return (void *)stack_event_copy(&sleeper->event);
}

static struct sleeper *grow(struct sleeper *sleeper, size_t extra)
{
    return realloc(sleeper, offsetof(struct sleeper, event) + sleeper->size + extra);
}

static struct sleeper *add_go_stack(struct sleeper *sleeper, struct go_stack stack, size_t limit)
{
    /* The return address of the switch is just below what Go has saved. */
    uint64_t start = (stack.sp - RS_RED_ZONE) & -8ull;
    size_t wanted = MIN(stack.end - start + BEYOND_GO_STACK, limit);
    struct sleeper *larger =
        stack.sp && !copy_of(sleeper)->other_size ? grow(sleeper, wanted) : NULL;
    if (!larger)
        return sleeper;
    struct rs_copy *copy = copy_of(larger);
    copy->other_start = start;
    copy->other_size = (uint32_t)sleeper_read_memory(larger->thread.tid, start,
                                                     (uint8_t *)(copy + 1) + copy->size, wanted);
    larger->size += copy->other_size;
    larger->event.header.size = (uint32_t)larger->size;
    return larger;
}

static struct sleeper *add_python_frames(struct sleeper *sleeper, struct python_reader *python)
{
    if (python_read_thread(python, &sleeper->thread))
        return sleeper;
    size_t notes_start = (sleeper->size + python->words.size + 7) & -8ul;
    struct sleeper *larger = grow(sleeper, notes_start - sleeper->size + python->notes.size);
    if (!larger)
        return sleeper;
    larger->event.runtime_stop = python->stop;
    if (python->words.size == 0)
        return larger;
    uint8_t *at = (uint8_t *)copy_of(larger);
    uint8_t *end = (uint8_t *)&larger->event + larger->size;
    memmove(at + python->words.size, at, (size_t)(end - at));
    memcpy(at, python->words.data, python->words.size);
    memcpy((uint8_t *)&larger->event + notes_start, python->notes.data, python->notes.size);
    larger->event.user_words += python->words.size / sizeof(uint64_t);
    larger->event.header.size = (uint32_t)notes_start;
    larger->size = notes_start + python->notes.size;
    return larger;
}

struct sleeper *runtime_reader_copy(struct runtime_reader *reader, const struct rs_thread *thread,
                                    size_t limit)
{
    struct go_stack current = {0};
    struct go_stack other = {0};
    if (reader->has_go && thread->stop == RS_STOP_NONE)
        go_find_stacks(thread, &current, &other);
    struct sleeper *sleeper = sleeper_copy(
        thread, current.sp ? MIN(limit, current.end - current.sp + RS_RED_ZONE) : limit);
    if (!sleeper || !sleeper->event.has_copy)
        return sleeper;
    sleeper = add_go_stack(sleeper, other, limit);
    return reader->has_python ? add_python_frames(sleeper, &reader->python) : sleeper;
}
