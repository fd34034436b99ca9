/* Where each version of CPython keeps things. From 3.13 on, its own table says most of that. */
#include "runtimes/python/python.h"

#define FIRST_WITH_TABLE 13
#define PLAIN_HEAD 16
#define FREE_THREADED_HEAD 32
#define ABSENT RS_PYTHON_ABSENT

/* Frames are objects of their own, and the instructions lie outside the code object. */
#define BEFORE_3_11                                                                      \
    .interpreters = 32, .interpreter_threads = 8, .thread_next = 8, .thread_id = 176,    \
    .thread_frame = 24, .cframe_frame = ABSENT, .frame_previous = 24, .frame_code = 32,  \
    .frame_owner = ABSENT, .frame_is_entry = ABSENT, .code_name = 112, .code_file = 104, \
    .code_lines = 120, .code_first_line = 40, .code_version = ABSENT, .code_size = 176

static const struct python_facts fixed_layouts[] = {
    {{BEFORE_3_11, .thread_cframe = ABSENT, .cframe_previous = ABSENT, .frame_instruction = 104},
     .interpreter_modules = 856},
    {{BEFORE_3_11, .thread_cframe = 48, .cframe_previous = 8, .frame_instruction = 96},
     .interpreter_modules = 856},
    {{.interpreters = 40,
      .interpreter_threads = 16,
      .thread_next = 8,
      .thread_id = 152,
      .thread_frame = ABSENT,
      .thread_cframe = 56,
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
      .code_version = ABSENT,
      .code_size = 184},
     .interpreter_modules = 888},
    {{.interpreters = 40,
      .interpreter_threads = 72,
      .thread_next = 8,
      .thread_id = 136,
      .thread_frame = ABSENT,
      .thread_cframe = 56,
      .cframe_frame = 0,
      .cframe_previous = 8,
      .frame_previous = 8,
      .frame_code = 0,
      .frame_instruction = 56,
      .frame_owner = 70,
      .frame_is_entry = ABSENT,
      .code_name = 128,
      .code_file = 112,
      .code_lines = 136,
      .code_first_line = 68,
      .code_version = 92,
      .code_size = 192},
     .interpreter_modules = 944},
};

/*
 * The numbers of some words of _Py_DebugOffsets. A struct's part of it begins with the struct's
 * size, and has its first fields in the same order in every version.
 */
static const struct table_places {
    uint8_t modules, thread, thread_id, frame, code, object, ascii_size;
} table_places[] = {
    {11, 19, 24, 28, 34, 44, 70},
    {12, 22, 27, 31, 39, 50, 80},
    {12, 22, 30, 39, 47, 58, 92},
};

_Static_assert(COUNT_OF(fixed_layouts) == FIRST_WITH_TABLE - PYTHON_FIRST_MINOR &&
                   COUNT_OF(table_places) == PYTHON_LAST_MINOR + 1 - FIRST_WITH_TABLE,
               "each version has an entry");

struct table {
    struct cursor words;
    bool fits; /* every offset that was taken is below its limit */
};

static uint64_t word_of(const struct table *table, size_t number)
{
    struct cursor in = table->words;
    cursor_take(&in, number * sizeof(uint64_t));
    return cursor_fixed(&in, sizeof(uint64_t));
}

static __u16 offset_of(struct table *table, size_t number, uint64_t limit)
{
    table->fits &= word_of(table, number) < limit;
    return (__u16)word_of(table, number);
}

/* The walk reads each object once, up to the field that is taken first here. */
static bool read_table(struct table *table, uint8_t minor, struct python_facts *facts)
{
    enum {
        IS_FREE_THREADED = 2,
        INTERPRETERS = 5,
        INTERPRETER = 6,
        FIRST_LINE_TO_VERSION = 24
    };
    const struct table_places *at = &table_places[minor - FIRST_WITH_TABLE];
    struct rs_python *python = &facts->layout;
    bool is_free_threaded = word_of(table, IS_FREE_THREADED);
    python->interpreters = offset_of(table, INTERPRETERS, ABSENT);
    python->interpreter_next = offset_of(table, INTERPRETER + 2, ABSENT);
    python->interpreter_threads = offset_of(table, INTERPRETER + 3, ABSENT);
    facts->interpreter_size = word_of(table, INTERPRETER);
    facts->interpreter_modules = word_of(table, at->modules);

    python->thread_id = offset_of(table, at->thread_id, WALKER_OBJECT_SIZE - 8);
    python->thread_next = offset_of(table, at->thread + 2, python->thread_id);
    python->thread_frame = offset_of(table, at->thread + 4, python->thread_id);
    python->thread_cframe = python->cframe_frame = python->cframe_previous = ABSENT;

    python->frame_owner = offset_of(table, at->frame + 5, WALKER_OBJECT_SIZE);
    python->frame_previous = offset_of(table, at->frame + 1, python->frame_owner);
    python->frame_code = offset_of(table, at->frame + 2, python->frame_owner);
    python->frame_instruction = offset_of(table, at->frame + 3, python->frame_owner);
    python->frame_is_entry = python->frame_copy = python->code_copies = ABSENT;

    python->code_size = offset_of(table, at->code + 9, WALKER_OBJECT_SIZE);
    python->code_lines = offset_of(table, at->code + 4, python->code_size);
    python->code_file = offset_of(table, at->code + 1, python->code_lines);
    python->code_name = offset_of(table, at->code + 3, python->code_lines);
    python->code_first_line = offset_of(table, at->code + 5, python->code_file);
    python->code_version = python->code_first_line + FIRST_LINE_TO_VERSION;

    python->shapes.head = is_free_threaded ? FREE_THREADED_HEAD : PLAIN_HEAD;
    if (is_free_threaded && minor >= 14) {
        python->frame_copy = offset_of(table, at->frame + 7, python->frame_owner);
        python->code_copies = offset_of(table, at->code + 10, python->code_size);
        python->shapes.kind_shift = 8;
    }
    return table->fits && word_of(table, at->object) == python->shapes.head &&
           word_of(table, at->ascii_size) ==
               (uint64_t)python->shapes.head + python->shapes.ascii_data;
}

bool python_find_layout(uint64_t version, struct cursor table, struct python_facts *facts)
{
    uint8_t minor = (uint8_t)(version >> 16);
    if ((version & ~0xff00ull) != PYTHON_FINAL_RELEASE(minor) || minor < PYTHON_FIRST_MINOR ||
        minor > PYTHON_LAST_MINOR)
        return false;
    *facts = (struct python_facts){0};
    if (minor < FIRST_WITH_TABLE)
        *facts = fixed_layouts[minor - PYTHON_FIRST_MINOR];
    struct rs_python *python = &facts->layout;
    python->frame_copy = python->code_copies = ABSENT;
    /* Before 3.12, a string may also hold its characters as wchar_t. */
    python->shapes = (struct rs_python_shapes){minor, PLAIN_HEAD, .kind_shift = 2,
                                               .ascii_data = minor < 12 ? 32 : 24,
                                               .compact_data = minor < 12 ? 56 : 40};
    if (minor < FIRST_WITH_TABLE)
        return true;
    struct cursor cookie = table;
    return cursor_match(&cookie, "xdebugpy", 8) &&
           read_table(&(struct table){table, true}, minor, facts);
}

struct rs_python python_layout(struct runtime_file file)
{
    struct rs_python python = ((const struct python_facts *)file.finding->facts)->layout;
    python.runtime += file.bias;
    python.loop = file.finding->loop_start + file.bias;
    return python;
}
