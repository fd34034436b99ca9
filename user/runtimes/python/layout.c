/* Where each version of CPython keeps things. All of it is read from the interpreter's file. */
#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "runtimes/python/python.h"

#define FIRST_MINOR 11
#define FIRST_WITH_OFFSETS 13
#define LAST_MINOR 14
#define FINAL_RELEASE 0xf0
#define OFFSETS_SIZE 1024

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
    /* The walk reads each object once, up to the last field that it needs. */
    return fits && python->thread_id < RS_PYTHON_OBJECT_SIZE - 8 &&
           python->code_lines < RS_PYTHON_OBJECT_SIZE - 8 &&
           MAX(python->thread_next, python->thread_frame) < python->thread_id &&
           MAX(python->frame_previous, python->frame_instruction) < python->frame_owner &&
           MAX(python->code_name, python->code_file) < python->code_lines;
}

static int read_layout(const struct file_scan *scan, struct rs_python *python,
                       struct error *problem)
{
    uint64_t runtime = elf_exports_find(&scan->exports, "_PyRuntime");
    uint64_t version_address = elf_exports_find(&scan->exports, "Py_Version");
    uint64_t code_type = elf_exports_find(&scan->exports, "PyCode_Type");
    CLEANUP(elf_data_deinit) struct elf_data number = {0};
    CLEANUP(elf_data_deinit) struct elf_data table = {0};
    if (version_address) {
        elf_read_loaded(&scan->elf, version_address, 8, &number);
        elf_read_loaded(&scan->elf, runtime, OFFSETS_SIZE, &table);
    }
    uint64_t version = word_in(&number, 0);
    uint64_t minor = version >> 16 & 0xff;
    bool known = version >> 24 == 3 && minor >= FIRST_MINOR && minor <= LAST_MINOR &&
                 (version & 0xff) == FINAL_RELEASE && code_type;
    if (known && minor >= FIRST_WITH_OFFSETS && word_in(&table, 16))
        return error_set(problem, -ENOTSUP,
                         "%s is a free-threaded Python, so its stacks have only native frames",
                         scan->path);
    if (known)
        *python = layouts[minor - FIRST_MINOR];
    if (known && minor >= FIRST_WITH_OFFSETS)
        known = look_up_offsets(&table, python);
    if (!known)
        return error_set(problem, -ENOTSUP,
                         "%s is an unknown version of Python, so its stacks have only native "
                         "frames; Ringside knows the releases of 3.%d to 3.%d",
                         scan->path, FIRST_MINOR, LAST_MINOR);
    python->interpreters += runtime;
    python->code_type = code_type;
    return 0;
}

bool python_detect(const struct file_scan *scan, struct runtime_finding *finding)
{
    if (read_layout(scan, finding->facts, &finding->problem) == 0)
        file_scan_find_loop(scan, "_PyEval_EvalFrameDefault", finding);
    return true;
}

struct rs_python python_layout(struct runtime_file file)
{
    struct rs_python python = *(const struct rs_python *)file.finding->facts;
    python.interpreters += file.bias;
    python.code_type += file.bias;
    return python;
}
