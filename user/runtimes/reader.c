#include "runtimes/reader.h"

#include <string.h>

#include "base/cleanup.h"
#include "model/stack_event.h"
#include "runtimes/detect.h"

void runtime_reader_init(struct runtime_reader *reader, const struct process_facts *facts)
{
    *reader = (struct runtime_reader){0};
    CLEANUP(runtime_files_deinit)
    struct runtime_files files = runtime_files_find(facts->mappings.items, facts->mappings.count);
    array_for_each(file, &files.found) {
        if (!file->finding->runtime->read_thread)
            continue;
        if (array_push(&reader->runtimes, (struct reading_runtime){*file, NULL}) == 0)
            module_hold(file->module);
    }
}

void runtime_reader_deinit(struct runtime_reader *reader)
{
    array_for_each(each, &reader->runtimes) {
        if (each->state)
            each->file.finding->runtime->close_reader(each->state);
        module_release(each->file.module);
    }
    array_free(&reader->runtimes);
    buffer_deinit(&reader->reading.words);
    buffer_deinit(&reader->reading.notes);
}

static struct rs_copy *copy_of(struct sleeper *sleeper)
{
    return (void *)stack_event_copy(&sleeper->event);
}

static struct sleeper *grow(struct sleeper *sleeper, size_t extra)
{
    return realloc(sleeper, offsetof(struct sleeper, event) + sleeper->size + extra);
}

static struct sleeper *add_other_stack(struct sleeper *sleeper, struct stack_range stack,
                                       size_t limit)
{
    if (!stack.sp || copy_of(sleeper)->other_size)
        return sleeper;
    /* The return address of the switch is just below the stack pointer that was saved. */
    uint64_t start = (stack.sp - RS_RED_ZONE) & -8ull;
    size_t wanted = MIN(stack.end - start, limit);
    struct sleeper *larger = grow(sleeper, wanted);
    if (!larger)
        return sleeper;
    struct rs_copy *copy = copy_of(larger);
    copy->other_start = start;
    copy->other_size =
        process_read_thread_memory((pid_t)larger->thread.tid, start,
                                   (uint8_t *)(copy + 1) + rs_copy_other_offset(copy), wanted);
    larger->size += copy->other_size;
    larger->event.header.size = (uint32_t)larger->size;
    return larger;
}

/* The words go before the copy, and the notes after the event. */
static struct sleeper *add_frames(struct sleeper *sleeper, const struct thread_reading *reading)
{
    const struct buffer *words = &reading->words;
    const struct buffer *notes = &reading->notes;
    if (words->size == 0) {
        sleeper->event.runtime_stop = reading->stop;
        return sleeper;
    }
    size_t notes_start = (sleeper->size + words->size + 7) & -8ul;
    struct sleeper *larger = grow(sleeper, notes_start - sleeper->size + notes->size);
    if (!larger)
        return sleeper;
    uint8_t *at = (uint8_t *)copy_of(larger);
    uint8_t *end = (uint8_t *)&larger->event + larger->size;
    memmove(at + words->size, at, (size_t)(end - at));
    memcpy(at, words->data, words->size);
    if (notes->size)
        memcpy((uint8_t *)&larger->event + notes_start, notes->data, notes->size);
    larger->event.runtime_stop = reading->stop;
    larger->event.user_words += words->size / sizeof(uint64_t);
    larger->event.header.size = (uint32_t)notes_start;
    larger->size = notes_start + notes->size;
    return larger;
}

/* Returns false if the frames could not be kept. */
static bool ask_runtimes(struct runtime_reader *reader, const struct rs_thread *thread,
                         size_t note_limit)
{
    struct thread_reading *reading = &reader->reading;
    *reading = (struct thread_reading){.thread = thread,
                                       .words = reading->words,
                                       .notes = reading->notes,
                                       .note_limit = note_limit};
    reading->words.size = reading->notes.size = 0;
    if (thread->stop != RS_STOP_NONE)
        return true;
    array_for_each(each, &reader->runtimes)
        if (each->file.finding->runtime->read_thread(&each->state, each->file, reading))
            return false;
    return !reading->words.failed && !reading->notes.failed;
}

struct sleeper *runtime_reader_copy(struct runtime_reader *reader, const struct rs_thread *thread,
                                    size_t limit)
{
    bool has_frames = ask_runtimes(reader, thread, limit);
    const struct thread_reading *reading = &reader->reading;
    struct stack_range current = reading->current;
    struct sleeper *sleeper = sleeper_copy(
        thread, current.sp ? MIN(limit, current.end - current.sp + RS_RED_ZONE) : limit);
    if (!sleeper || !sleeper->event.has_copy)
        return sleeper;
    sleeper = add_other_stack(sleeper, reading->other, limit);
    if (!has_frames)
        return sleeper;
    return add_frames(sleeper, reading);
}
