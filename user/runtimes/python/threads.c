/* Runs the walk of abi/runtimes/python/walk.h on a thread that is not running. */
#include <errno.h>
#include <string.h>

#include "abi/runtimes/python/walk.h"
#include "base/cleanup.h"
#include "runtimes/python/python.h"

/* For the threads of one process. */
struct python_reader {
    struct python_walk walk; /* first, so that its address is the reader's */
    struct map threads;      /* from a thread pointer to its thread's state in the interpreter */
    /* Of the thread in hand. */
    struct thread_reading *reading;
    size_t words_start; /* the bytes that other runtimes have in the reading's words */
    struct map described;
    __u64 code[RS_PYTHON_MAX_CODE / 8];
};

static bool read_memory(const struct python_reader *reader, __u64 address, void *out, __u64 size)
{
    return process_read_thread_memory((pid_t)reader->reading->thread->tid, address, out, size) ==
           size;
}

static bool python_load(struct python_walk *walk, __u64 address, __u64 size)
{
    return read_memory((struct python_reader *)walk, address, walk->object,
                       MIN(size, RS_PYTHON_OBJECT_SIZE));
}

static __u64 python_field(const struct python_walk *walk, __u64 offset)
{
    __u64 word;
    memcpy(&word, walk->object + MIN(offset, RS_PYTHON_OBJECT_SIZE), sizeof(word));
    return word;
}

static bool python_copy(struct rs_python_code *code, __u64 offset, __u64 address, __u64 size)
{
    const struct python_reader *reader =
        (void *)((char *)code - offsetof(struct python_reader, code));
    return read_memory(reader, address, (char *)(code + 1) + offset, size);
}

static void python_put(struct python_walk *walk, __u32 number, __u64 word)
{
    const struct python_reader *reader = (struct python_reader *)walk;
    struct buffer *words = &reader->reading->words;
    size_t at = reader->words_start + number * sizeof(word);
    if (at < words->size)
        memcpy(words->data + at, &word, sizeof(word));
    else
        buffer_put(words, &word, sizeof(word));
}

static void python_remember_thread(struct python_walk *walk, __u64 thread_id, __u64 thread)
{
    struct map *threads = &((struct python_reader *)walk)->threads;
    if (thread)
        (void)map_put(threads, thread_id, thread);
    else
        map_remove(threads, thread_id);
}

/* The unwinding of the copy finds each anchor's native frame. */
static bool python_is_placed(struct python_walk *walk)
{
    (void)walk;
    return true;
}

static void describe_code(struct python_reader *reader)
{
    struct python_walk *walk = &reader->walk;
    if (map_get(&reader->described, walk->id))
        return;
    (void)map_put(&reader->described, walk->id, true);
    struct rs_python_code *code = (void *)reader->code;
    python_describe(walk, code);
    struct thread_reading *reading = reader->reading;
    struct rs_runtime_note note = {{.type = RS_RECORD_RUNTIME_NOTE,
                                    .size = sizeof(note) + code->size,
                                    .pid = reading->thread->pid,
                                    .tid = reading->thread->tid},
                                   walk->image,
                                   RS_FRAME_python};
    buffer_put(&reading->notes, &note, sizeof(note));
    buffer_put(&reading->notes, code, code->size);
}

static void take_step(struct python_reader *reader)
{
    struct python_walk *walk = &reader->walk;
    if (walk->phase == PYTHON_SEARCHING) {
        python_search(walk);
    } else if (walk->phase == PYTHON_PLACING) {
        python_place(walk);
    } else if (python_take_frame(walk)) {
        if (python_take_code(walk))
            describe_code(reader);
    }
}

int python_read_thread(void **state, struct runtime_file file, struct thread_reading *reading)
{
    if (!runtime_file_is_usable(file))
        return 0;
    if (!*state)
        *state = calloc(1, sizeof(struct python_reader));
    struct python_reader *reader = *state;
    if (!reader)
        return -ENOMEM;
    const struct rs_thread *thread = reading->thread;
    reader->reading = reading;
    reader->words_start = reading->words.size;
    struct python_walk *walk = &reader->walk;
    *walk = (struct python_walk){.python = python_layout(file), .image = thread->image};
    python_begin(walk, thread->thread_pointer, map_get(&reader->threads, thread->thread_pointer),
                 thread_reading_room(reading));
    for (int step = 0; step < PYTHON_MAX_STEPS && walk->phase != PYTHON_DONE; step++)
        take_step(reader);
    thread_reading_finish(reading, python_end(walk));
    map_deinit(&reader->described);
    return 0;
}

void python_close_reader(void *state)
{
    struct python_reader *reader = state;
    map_deinit(&reader->threads);
    free(reader);
}
