#include "support/played_runtime.h"

#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

#define insist(condition) ((condition) ? (void)0 : stop(#condition))

struct played_memory played_memory;

static _Noreturn void stop(const char *condition)
{
    fprintf(stderr, "a played runtime broke this: %s\n", condition);
    abort();
}

void played_reset(void)
{
    memset(played_memory.bytes, 0, played_memory.used);
    played_memory.used = played_memory.failing = played_memory.absent = 0;
    played_memory.is_in_use = true;
}

uint64_t played_allocate(size_t size)
{
    uint64_t address = PLAYED_BASE + played_memory.used;
    played_memory.used += (size + 15) & -16ul;
    insist(played_memory.used <= sizeof(played_memory.bytes));
    return address;
}

void *played_at(uint64_t address)
{
    insist(address - PLAYED_BASE < played_memory.used);
    return played_memory.bytes + (address - PLAYED_BASE);
}

void played_store(uint64_t address, uint64_t value, size_t size)
{
    memcpy(played_at(address), &value, size);
}

uint64_t played_text(const char *text)
{
    uint64_t address = played_allocate(strlen(text) + 1);
    memcpy(played_at(address), text, strlen(text) + 1);
    return address;
}

/* Each change is a place, and then a byte, a word or a pointer to another place. */
void played_damage(struct cursor in)
{
    while (cursor_left(&in) && played_memory.used) {
        uint64_t place = PLAYED_BASE + cursor_fixed(&in, 3) % played_memory.used;
        uint8_t kind = cursor_byte(&in) % 3;
        if (kind == 0)
            played_store(place, cursor_byte(&in), 1);
        else if (kind == 1)
            played_store(place & -8ull, cursor_fixed(&in, 8), 8);
        else
            played_store(place & -8ull, PLAYED_BASE + cursor_fixed(&in, 3) % played_memory.used, 8);
    }
}

static bool read_played(uint64_t address, void *out, size_t size)
{
    played_memory.reads++;
    if (played_memory.reads == played_memory.failing || size > sizeof(played_memory.bytes) ||
        address - PLAYED_BASE > sizeof(played_memory.bytes) - size)
        return false;
    if (address < played_memory.absent + RS_COPY_PAGE && address + size > played_memory.absent)
        return false;
    memcpy(out, played_memory.bytes + (address - PLAYED_BASE), size);
    return true;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(process_read_thread_memory) __real_process_read_thread_memory;
__typeof__(process_read_thread_memory) __wrap_process_read_thread_memory;
__typeof__(process_handle_read) __real_process_handle_read;
__typeof__(process_handle_read) __wrap_process_handle_read;
__typeof__(process_handle_read_some) __real_process_handle_read_some;
__typeof__(process_handle_read_some) __wrap_process_handle_read_some;
__typeof__(process_handle_word) __real_process_handle_word;
__typeof__(process_handle_word) __wrap_process_handle_word;

size_t __wrap_process_read_thread_memory(pid_t tid, uint64_t address, void *out, size_t size)
{
    if (!played_memory.is_in_use)
        return __real_process_read_thread_memory(tid, address, out, size);
    return read_played(address, out, size) ? size : 0;
}

bool __wrap_process_handle_read(const struct process_handle *process, uint64_t address, void *out,
                                size_t size)
{
    if (!played_memory.is_in_use)
        return __real_process_handle_read(process, address, out, size);
    return read_played(address, out, size);
}

size_t __wrap_process_handle_read_some(const struct process_handle *process, uint64_t address,
                                       void *out, size_t size)
{
    if (!played_memory.is_in_use)
        return __real_process_handle_read_some(process, address, out, size);
    return read_played(address, out, size) ? size : 0;
}

uint64_t __wrap_process_handle_word(const struct process_handle *process, uint64_t address)
{
    if (!played_memory.is_in_use)
        return __real_process_handle_word(process, address);
    uint64_t word;
    return read_played(address, &word, sizeof(word)) ? word : 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void take_notes(struct runtime_instance *instance, const struct buffer *notes)
{
    for (struct cursor in = cursor_over(notes->data, notes->size); cursor_left(&in);) {
        const struct rs_runtime_note *note = (const void *)cursor_take(&in, sizeof(*note));
        insist(note && note->header.size % sizeof(uint64_t) == 0);
        instance->runtime->take_note(instance, cursor_split(&in, note->header.size - sizeof(*note)),
                                     1);
        insist(!in.failed);
    }
}

static void put_frame(struct buffer *text, struct code_address frame)
{
    insist(frame.module && frame.module->names);
    struct code_names *names = frame.module->names;
    struct code_place place = names->describe(names, frame.address, 1, text);
    buffer_printf(text, " %s:%u%s;", frame.module->path, place.line, place.is_inlined ? "[i]" : "");
}

static void name_frames(struct runtime_instance *instance, struct played_stack *stack,
                        struct buffer *text)
{
    bool is_placed = false;
    for (size_t at = 0; at < stack->word_count; at += RS_FRAME_WORDS(stack->words[at])) {
        const uint64_t *words = &stack->words[at];
        insist(at + RS_FRAME_WORDS(*words) <= stack->word_count);
        if (RS_FRAME_KIND(*words) == RS_FRAME_ANCHOR) {
            is_placed = *words != RS_ANCHOR_UNPLACED;
            buffer_put_text(text, is_placed ? "|" : "");
            continue;
        }
        insist(RS_FRAME_KIND(*words) == instance->runtime->frame_kind);
        struct code_address frames[RUNTIME_MAX_INLINED];
        size_t count = is_placed ? instance->runtime->name_frame(instance, words, 1, frames) : 0;
        insist(count <= RUNTIME_MAX_INLINED);
        for (size_t i = 0; i < count; i++)
            put_frame(text, frames[i]);
        stack->frames += count;
    }
}

static void play_instance(const struct runtime *runtime, struct runtime_file file,
                          const struct buffer *notes, struct played_stack *stack,
                          struct buffer *text)
{
    struct runtime_shared *shared =
        runtime_shared_create(&(struct runtime_shared_options){.procfs = -1, .limit = 64 << 20});
    AUTO_FREE void *state = calloc(1, runtime->state_size + 1);
    insist(shared && state);
    struct source_files sources = {.shared = shared};
    struct runtime_instance instance = {runtime,
                                        shared,
                                        state,
                                        file,
                                        runtime_target_create(shared, 0),
                                        .sources = &sources,
                                        .described = {shared}};
    if (runtime->attach)
        runtime->attach(&instance);
    take_notes(&instance, notes);
    name_frames(&instance, stack, text);
    if (runtime->detach)
        runtime->detach(&instance);
    described_deinit(&instance.described);
    source_files_deinit(&sources);
    runtime_target_release(instance.target);
    insist(shared->bytes == 0);
    runtime_shared_release(shared);
}

struct played_stack played_walk(const struct runtime *runtime, void *facts,
                                const struct rs_thread *thread)
{
    static struct thread_reading reading;
    static struct buffer text;
    reading = (struct thread_reading){thread, .words = reading.words, .notes = reading.notes};
    played_memory.reads = reading.words.size = reading.notes.size = text.size = 0;
    struct runtime_finding finding = {.runtime = runtime, .facts = facts};
    struct runtime_file file = {.finding = &finding};
    void *reader = NULL;
    insist(runtime->read_thread(&reader, file, &reading) == 0);
    if (reader)
        runtime->close_reader(reader);
    struct played_stack stack = {reading.stop, .words = (const void *)reading.words.data,
                                 .word_count = reading.words.size / sizeof(uint64_t)};
    insist(stack.word_count < RS_MAX_USER_WORDS);
    play_instance(runtime, file, &reading.notes, &stack, &text);
    stack.text = buffer_text(&text);
    return stack;
}
