/*
 * Builds the memory of a CPython process in the shape of each version, for the unit tests and the
 * fuzz targets. It is all in played_memory and in `image`. One thread.
 */
#pragma once

#include <stdio.h>

#include "abi/runtimes/python/walk.h"
#include "runtimes/python/python.h"
#include "support/played_runtime.h"

#define OWN_THREAD 0x7e0000001000ull
#define OTHER_THREAD (OWN_THREAD + (1 << 20))
#define MAX_FRAMES 3100
#define LONG_INSTRUCTION (1u << RS_PYTHON_POSITION_BITS)
#define INTERPRETER_SIZE 1024

static const struct version {
    uint8_t minor;
    bool is_free_threaded;
} versions[] = {{9, false}, {10, false}, {11, false}, {12, false}, {13, false},
                {13, true}, {14, false}, {14, true},  {15, false}, {15, true}};

#define for_each_version(version)                                                               \
    for (const struct version *(version) = versions; (version) < versions + COUNT_OF(versions); \
         (version)++)

struct frame {
    uint64_t address;
    uint64_t code;
    uint64_t anchor; /* of its call of the interpreter */
    uint32_t line;
    bool begins_call;
};

static struct {
    struct python_facts facts;
    struct frame frames[MAX_FRAMES]; /* leaf first */
    size_t count;
    uint64_t code_type;
    uint64_t text_type;
    uint64_t interpreter; /* the main one */
    uint64_t thread;
    uint64_t idle_thread;
} image;

#define LAYOUT (image.facts.layout)
#define MINOR (LAYOUT.shapes.minor)
#define HEAD ((uint64_t)LAYOUT.shapes.head)

static inline void store_word(uint64_t address, uint64_t word)
{
    played_store(address, word, sizeof(word));
}

static inline uint64_t word_at(uint64_t address)
{
    uint64_t word;
    memcpy(&word, played_at(address), sizeof(word));
    return word;
}

/* _Py_DebugOffsets, with a smaller interpreter than a real one has. */
static inline void fill_table(uint64_t *table, struct version version)
{
    uint64_t more = version.is_free_threaded ? 16 : 0;
    bool has_copies = version.is_free_threaded && version.minor >= 14;
    uint64_t *at = table;
#define PUT(...)                                                              \
    memcpy(at, (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__})), \
        at += COUNT_OF(((uint64_t[]){__VA_ARGS__}))
    PUT(0, PYTHON_FINAL_RELEASE(version.minor), version.is_free_threaded, 0, 0, 40);
    memcpy(table, "xdebugpy", 8);
    PUT(INTERPRETER_SIZE, 0, 96, 176);
    at += version.minor >= 14;
    PUT(0, 400);
    at += version.minor >= 14 ? 9 : 7;
    PUT(0, 0, 8, 16, 72);
    at += version.minor >= 15 ? 3 : 0;
    PUT(version.minor >= 15 ? 176 : 152, 0, 0, 0);
    at += version.minor >= 15 ? 5 : 0;
    PUT(0, 8, 0, 56, 0, version.minor == 13 ? 70 : has_copies ? 78 : 74);
    if (version.minor >= 14)
        PUT(64, has_copies ? 72 : 0);
    PUT(0, 112 + more, 120 + more, 128 + more, 136 + more, 68 + more, 0, 0, 0,
        (version.minor == 13 ? 200
         : has_copies        ? 216
                             : 208) +
            more);
    if (version.minor >= 14)
        PUT(has_copies ? 224 : 0);
    PUT(16 + more);
#undef PUT
    table[version.minor == 13 ? 70 : version.minor == 14 ? 80 : 92] = 40 + more;
}

/* There is room before it for a dictionary's pointers. */
static inline uint64_t make_object(uint64_t type, size_t size)
{
    uint64_t object = played_allocate(32 + HEAD + size) + 32;
    store_word(object + HEAD - 8, type);
    return object;
}

static inline uint64_t make_type(const char *name, uint64_t size, uint64_t flags)
{
    uint64_t type = make_object(0, 880);
    store_word(type + HEAD + 8, played_text(name));
    store_word(type + HEAD + 16, size);
    store_word(type + HEAD + 152, flags);
    return type;
}

static inline uint64_t make_text(const char *text)
{
    uint64_t object = make_object(image.text_type, LAYOUT.shapes.ascii_data + strlen(text) + 1);
    store_word(object + HEAD, strlen(text));
    store_word(object + HEAD + RS_PYTHON_TEXT_HASH, -1ull);
    store_word(object + HEAD + RS_PYTHON_TEXT_STATE, 0x19ull << LAYOUT.shapes.kind_shift);
    memcpy(played_at(object + HEAD + LAYOUT.shapes.ascii_data), text, strlen(text) + 1);
    return object;
}

/* Each line from the second on has `width` instructions. That is at most 8. */
static inline uint64_t make_lines(size_t count, uint8_t width)
{
    uint64_t object = make_object(0, RS_PYTHON_BYTES_DATA + 3 * count);
    uint8_t *start = played_at(object + HEAD + RS_PYTHON_BYTES_DATA);
    uint8_t *at = start;
    for (size_t i = 0; i < count; i++) {
        if (MINOR >= 11)
            *at++ = 0xd8 | (width - 1);
        *at++ = MINOR >= 11 || (MINOR == 9 && i == 0) ? 0 : 2 * width;
        *at++ = 1;
    }
    store_word(object + HEAD, (uint64_t)(at - start));
    return object;
}

static inline uint64_t make_code(const char *name, uint32_t first_line, uint64_t lines)
{
    uint64_t code = make_object(image.code_type, LAYOUT.code_size);
    store_word(code + HEAD, 1 << 24);
    store_word(code + LAYOUT.code_name, make_text(name));
    store_word(code + LAYOUT.code_file, make_text("a.py"));
    store_word(code + LAYOUT.code_lines, lines);
    played_store(code + LAYOUT.code_first_line, first_line, 4);
    if (LAYOUT.code_version != RS_PYTHON_ABSENT)
        played_store(code + LAYOUT.code_version, played_memory.used, 4);
    return code;
}

static inline void set_instruction(uint64_t frame, uint64_t code, uint64_t instruction)
{
    store_word(frame + LAYOUT.frame_code, code | (MINOR >= 14));
    if (MINOR <= 10) {
        played_store(frame + LAYOUT.frame_instruction, instruction * (MINOR == 9 ? 2 : 1), 4);
        return;
    }
    uint64_t start = code + LAYOUT.code_size;
    if (LAYOUT.frame_copy != RS_PYTHON_ABSENT) {
        uint64_t copies = played_allocate(32);
        start = played_allocate(16);
        store_word(copies + 24, start);
        store_word(code + LAYOUT.code_copies, copies);
        played_store(frame + LAYOUT.frame_copy, 2, 4);
    }
    store_word(frame + LAYOUT.frame_instruction, start + 2 * instruction);
}

static inline uint64_t make_entry(uint64_t previous)
{
    uint64_t entry = played_allocate(96);
    store_word(entry + LAYOUT.frame_previous, previous);
    played_store(entry + LAYOUT.frame_owner, PYTHON_FIRST_ENTRY_OWNER, 1);
    return entry;
}

/* What a thread's state points to. */
struct top {
    uint64_t frame;
    uint64_t cframe;
};

static inline struct top make_idle_top(void)
{
    return (struct top){MINOR >= 15 ? make_entry(0) : 0, played_allocate(32)};
}

/* Puts a call of the interpreter on top, and returns its anchor. */
static inline uint64_t make_call(struct top *top)
{
    if (MINOR == 9)
        return RS_ANCHOR_IN_LOOP(RS_FRAME_python) | RS_ANCHOR_MAY_LACK_OUTER;
    if (MINOR <= 12) {
        uint64_t cframe = played_allocate(32);
        store_word(cframe + LAYOUT.cframe_previous, top->cframe);
        top->cframe = cframe;
    }
    if (MINOR <= 11)
        return RS_ANCHOR(0, top->cframe);
    top->frame = make_entry(top->frame);
    return RS_ANCHOR(0, top->frame);
}

/* Adds to image.frames. Some are far into a long function, and some lie apart, as generators do. */
static inline struct top make_frames(size_t count, size_t frames_a_call)
{
    struct top top = make_idle_top();
    uint64_t short_lines = make_lines(4, 1);
    uint64_t long_lines = make_lines(LONG_INSTRUCTION / 8 + 4, 8);
    uint64_t chunk = played_allocate(112 * count);
    uint64_t anchor = 0;
    for (size_t left = count; left-- > 0;) {
        size_t i = image.count + left;
        struct frame *frame = &image.frames[i];
        frame->begins_call =
            MINOR <= 10 || left == count - 1 || left % frames_a_call == frames_a_call - 1;
        if (frame->begins_call)
            anchor = make_call(&top);
        char name[32];
        snprintf(name, sizeof(name), "f%zu", i);
        bool is_long = i % 3 == 2 && i < 20;
        uint32_t instruction = is_long ? LONG_INSTRUCTION + i : i % 4;
        frame->anchor = anchor;
        frame->line = 10 + i + 1 + instruction / (is_long ? 8 : 1);
        frame->code = make_code(name, 10 + i, is_long ? long_lines : short_lines);
        frame->address = left % 7 == 5 ? played_allocate(112) : chunk + 112 * (count - 1 - left);
        store_word(frame->address + LAYOUT.frame_previous, top.frame);
        set_instruction(frame->address, frame->code, instruction);
        if (LAYOUT.frame_is_entry != RS_PYTHON_ABSENT)
            played_store(frame->address + LAYOUT.frame_is_entry, frame->begins_call, 1);
        top.frame = frame->address;
    }
    image.count += count;
    return top;
}

/* It becomes the interpreter's first. */
static inline uint64_t add_thread(uint64_t interpreter, uint64_t id, struct top top)
{
    uint64_t thread = played_allocate(256);
    store_word(thread + LAYOUT.thread_id, id);
    if (LAYOUT.thread_cframe != RS_PYTHON_ABSENT)
        store_word(thread + LAYOUT.thread_cframe, top.cframe);
    store_word(LAYOUT.thread_frame == RS_PYTHON_ABSENT ? top.cframe + LAYOUT.cframe_frame
                                                       : thread + LAYOUT.thread_frame,
               top.frame);
    store_word(thread + LAYOUT.thread_next, word_at(interpreter + LAYOUT.interpreter_threads));
    store_word(interpreter + LAYOUT.interpreter_threads, thread);
    return thread;
}

/* It becomes the first. */
static inline uint64_t add_interpreter(void)
{
    uint64_t head = word_at(LAYOUT.runtime & ~RS_VARIABLE_IN_SLOT) + LAYOUT.interpreters;
    uint64_t interpreter = played_allocate(INTERPRETER_SIZE);
    store_word(interpreter + LAYOUT.interpreter_next, word_at(head));
    store_word(head, interpreter);
    return interpreter;
}

/* One interpreter, with no threads. */
static inline void begin_image(struct version version)
{
    played_reset();
    image.count = 0;
    uint64_t table[PYTHON_TABLE_SIZE / 8] = {0};
    if (version.minor >= 13)
        fill_table(table, version);
    if (!python_find_layout(PYTHON_FINAL_RELEASE(version.minor), cursor_over(table, sizeof(table)),
                            &image.facts))
        abort();
    uint64_t slot = played_allocate(8);
    store_word(slot, played_allocate(64));
    LAYOUT.runtime = slot | RS_VARIABLE_IN_SLOT;
    image.code_type = make_type("code", LAYOUT.code_size, 0);
    store_word(image.code_type + HEAD + 24, MINOR >= 11 ? 2 : 0);
    image.text_type = make_type("str", 0, 1 << 28);
    image.interpreter = add_interpreter();
}

/* The thread's state comes after another thread's, and after an idle one of its own. */
static inline void build_thread(struct version version, size_t count, size_t frames_a_call)
{
    begin_image(version);
    struct top top = make_frames(count, frames_a_call);
    image.thread = add_thread(image.interpreter, OWN_THREAD, top);
    add_thread(image.interpreter, OTHER_THREAD, top);
    image.idle_thread = add_thread(image.interpreter, OWN_THREAD, make_idle_top());
}

static inline struct played_stack walk_thread(void)
{
    struct rs_thread thread = {.thread_pointer = OWN_THREAD};
    thread.registers.value[RS_REG_SP] = PLAYED_BASE;
    return played_walk(&python_runtime, &image.facts, &thread);
}
