#include "runtimes/python.h"

#include <errno.h>

#include "abi/runtimes/python/walk.h"
#include "base/cleanup.h"
#include "base/cursor.h"
#include "rundown/sleeper.h"

#define FIRST_MINOR 11
#define FIRST_WITH_OFFSETS 13
#define LAST_MINOR 14
#define FINAL_RELEASE 0xf0
#define OFFSETS_SIZE 1024

enum export {
    RUNTIME,
    VERSION,
    CODE_TYPE,
    EXPORT_COUNT,
};

/* Up to 3.12, the offsets themselves. From 3.13, where `_Py_DebugOffsets` has each. */
static const struct rs_python layouts[] = {
    {.interpreters = 40,
     .interpreter_next = 0,
     .interpreter_threads = 16,
     .thread_next = 8,
     .thread_id = 152,
     .thread_frame = 56,
     .cframe_frame = 8,
     .cframe_previous = 16,
     .frame_previous = 48,
     .frame_code = 32,
     .frame_instruction = 56,
     .frame_owner = 69,
     .frame_is_entry = 68,
     .code_name = 128,
     .code_file = 112,
     .code_lines = 136,
     .code_first_line = 72,
     .code_instructions = 184,
     .text_ascii_data = 48},
    {.interpreters = 40,
     .interpreter_next = 0,
     .interpreter_threads = 72,
     .thread_next = 8,
     .thread_id = 136,
     .thread_frame = 56,
     .cframe_frame = 0,
     .cframe_previous = 8,
     .frame_previous = 8,
     .frame_code = 0,
     .frame_instruction = 56,
     .frame_owner = 70,
     .frame_is_entry = RS_PYTHON_ABSENT,
     .code_name = 128,
     .code_file = 112,
     .code_lines = 136,
     .code_first_line = 68,
     .code_instructions = 192,
     .text_ascii_data = 40},
    {.interpreters = 40,
     .interpreter_next = 64,
     .interpreter_threads = 72,
     .thread_next = 168,
     .thread_id = 192,
     .thread_frame = 184,
     .frame_previous = 232,
     .frame_code = 240,
     .frame_instruction = 248,
     .frame_owner = 264,
     .code_name = 296,
     .code_file = 280,
     .code_lines = 304,
     .code_first_line = 312,
     .code_instructions = 344,
     .text_ascii_data = 560},
    {.interpreters = 40,
     .interpreter_next = 64,
     .interpreter_threads = 72,
     .thread_next = 192,
     .thread_id = 216,
     .thread_frame = 208,
     .frame_previous = 256,
     .frame_code = 264,
     .frame_instruction = 272,
     .frame_owner = 288,
     .code_name = 336,
     .code_file = 320,
     .code_lines = 344,
     .code_first_line = 352,
     .code_instructions = 384,
     .text_ascii_data = 640},
};

static uint64_t word_in(const struct elf_data *data, uint64_t offset)
{
    struct cursor in = cursor_over(data->bytes, data->size);
    cursor_take(&in, offset);
    return cursor_fixed(&in, 8);
}

static bool look_up_offsets(const struct elf_data *table, struct rs_python *python)
{
    __u16 *fields[] = {
        &python->interpreter_next, &python->interpreter_threads, &python->thread_next,
        &python->thread_id,        &python->thread_frame,        &python->frame_previous,
        &python->frame_code,       &python->frame_instruction,   &python->frame_owner,
        &python->code_name,        &python->code_file,           &python->code_lines,
        &python->code_first_line,  &python->code_instructions,   &python->text_ascii_data};
    bool fits = table->size == OFFSETS_SIZE && memcmp(table->bytes, "xdebugpy", 8) == 0;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        uint64_t offset = word_in(table, *fields[i]);
        fits &= offset < RS_PYTHON_ABSENT;
        *fields[i] = (__u16)offset;
    }
    python->interpreters = word_in(table, python->interpreters);
    python->cframe_frame = python->frame_is_entry = RS_PYTHON_ABSENT;
    /* The walk reads each object once, up to the last of these. */
    return fits && python->thread_id < PYTHON_OBJECT_SIZE - 8 &&
           python->code_lines < PYTHON_OBJECT_SIZE - 8 &&
           MAX(python->thread_next, python->thread_frame) < python->thread_id &&
           MAX(python->frame_previous, python->frame_instruction) < python->frame_owner &&
           MAX(python->code_name, python->code_file) < python->code_lines;
}

int python_describe_library(struct library library, struct rs_python *python, struct error *problem)
{
    static const char *const names[EXPORT_COUNT] = {"_PyRuntime", "Py_Version", "PyCode_Type"};
    uint64_t exports[EXPORT_COUNT];
    library_find_exports(library, names, exports, EXPORT_COUNT);
    CLEANUP(elf_file_close) struct elf_file file = {0};
    CLEANUP(elf_data_deinit) struct elf_data number = {0};
    CLEANUP(elf_data_deinit) struct elf_data table = {0};
    if (exports[VERSION] && elf_file_open(&file, module_content(library.module)) == 0) {
        elf_read_loaded(&file, exports[VERSION] - library.bias, 8, &number);
        elf_read_loaded(&file, exports[RUNTIME] - library.bias, OFFSETS_SIZE, &table);
    }
    uint64_t version = word_in(&number, 0);
    uint64_t minor = version >> 16 & 0xff;
    bool known = version >> 24 == 3 && minor >= FIRST_MINOR && minor <= LAST_MINOR &&
                 (version & 0xff) == FINAL_RELEASE && exports[CODE_TYPE];
    if (known && minor >= FIRST_WITH_OFFSETS && word_in(&table, 16))
        return error_set(problem, -ENOTSUP,
                         "%s is a free-threaded Python, so its stacks have only native frames",
                         library.module->path);
    if (known)
        *python = layouts[minor - FIRST_MINOR];
    if (!known || (minor >= FIRST_WITH_OFFSETS && !look_up_offsets(&table, python)))
        return error_set(problem, -ENOTSUP,
                         "%s is an unknown version of Python, so its stacks have only native "
                         "frames; Ringside knows the releases of 3.%d to 3.%d",
                         library.module->path, FIRST_MINOR, LAST_MINOR);
    python->interpreters += exports[RUNTIME];
    python->code_type = exports[CODE_TYPE];
    return 0;
}

static int check(const struct subject *subject, struct library library, struct error *problem)
{
    (void)subject;
    struct rs_python python;
    return python_describe_library(library, &python, problem);
}

const struct runtime_kind python_runtime = {
    .name = "Python", .export = "_PyRuntime", .check = check};

struct reading {
    struct python_walk walk;
    struct python_reader *reader;
    struct map described;
    uint32_t pid;
    uint32_t tid;
    __u64 code[RS_PYTHON_MAX_CODE / 8];
};

static bool python_load(struct python_walk *walk, __u64 address, __u64 size)
{
    size = MIN(size, PYTHON_OBJECT_SIZE);
    return sleeper_read_memory(((struct reading *)walk)->tid, address, walk->object, size) == size;
}

static __u64 python_field(const struct python_walk *walk, __u64 offset)
{
    __u64 word;
    memcpy(&word, walk->object + MIN(offset, PYTHON_OBJECT_SIZE), sizeof(word));
    return word;
}

static bool python_copy(struct rs_python_code *code, __u64 offset, __u64 address, __u64 size)
{
    const struct reading *reading = (void *)((char *)code - offsetof(struct reading, code));
    return sleeper_read_memory(reading->tid, address, (char *)(code + 1) + offset, size) == size;
}

static void python_put(struct python_walk *walk, __u32 number, __u64 word)
{
    struct buffer *words = &((struct reading *)walk)->reader->words;
    if (number * sizeof(word) < words->size)
        memcpy(words->data + number * sizeof(word), &word, sizeof(word));
    else
        buffer_put(words, &word, sizeof(word));
}

static void introduce(struct reading *reading)
{
    struct python_walk *walk = &reading->walk;
    if (map_get(&reading->described, walk->id) || map_put(&reading->described, walk->id, true))
        return;
    struct rs_python_code *code = (void *)reading->code;
    python_describe(walk, code);
    struct rs_runtime_note note = {{.type = RS_RECORD_RUNTIME_NOTE,
                                    .size = sizeof(note) + code->size,
                                    .pid = reading->pid,
                                    .tid = reading->tid},
                                   walk->image,
                                   RS_FRAME_python};
    buffer_put(&reading->reader->notes, &note, sizeof(note));
    buffer_put(&reading->reader->notes, code, code->size);
}

static void python_remember_thread(struct python_walk *walk, __u64 thread_id, __u64 thread)
{
    struct map *threads = &((struct reading *)walk)->reader->threads;
    if (thread)
        (void)map_put(threads, thread_id, thread);
    else
        map_remove(threads, thread_id);
}

/* That is left to the unwinding of the copy. */
static bool python_is_placed(struct python_walk *walk)
{
    (void)walk;
    return true;
}

int python_read_thread(struct python_reader *reader, const struct rs_thread *thread)
{
    reader->words.size = reader->notes.size = 0;
    AUTO_FREE struct reading *reading = calloc(1, sizeof(*reading));
    if (!reading)
        return -ENOMEM;
    reading->reader = reader;
    reading->pid = thread->pid;
    reading->tid = thread->tid;
    struct python_walk *walk = &reading->walk;
    walk->python = reader->python;
    walk->image = thread->image;
    python_begin(walk, thread->thread_pointer, map_get(&reader->threads, thread->thread_pointer),
                 RS_MAX_USER_FRAMES - 1);
    for (int step = 0; step < PYTHON_MAX_STEPS && walk->phase != PYTHON_DONE; step++) {
        if (walk->phase == PYTHON_SEARCHING)
            python_search(walk);
        else if (walk->phase == PYTHON_PLACING)
            python_place(walk);
        else if (python_take_frame(walk) && python_take_code(walk))
            introduce(reading);
    }
    reader->stop = python_end(walk);
    map_deinit(&reading->described);
    return reader->words.failed || reader->notes.failed ? -ENOMEM : 0;
}

void python_reader_deinit(struct python_reader *reader)
{
    map_deinit(&reader->threads);
    buffer_deinit(&reader->words);
    buffer_deinit(&reader->notes);
}
