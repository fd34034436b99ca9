/* The walk that BPF runs, on memory that is built here in the shape of each version of CPython. */
#include "abi/runtimes/python/walk.h"

#include "runtimes/python/python.h"
#include "support/played_runtime.h"
#include "support/test.h"

#define CODE_TYPE 0x500000ull
#define OWN_THREAD 0x7e0000001000ull
#define MAX_FRAMES 3000
#define LONG_INSTRUCTION (1u << RS_PYTHON_INSTRUCTION_BITS)
#define LINES "\x80\x00\xd9\x04"

#define CODE_FIELDS .code_name = 128, .code_file = 112, .code_lines = 136, .code_type = CODE_TYPE

static const struct rs_python layouts[] = {
    /* 3.11: a C frame, and a flag in the first frame of each call. */
    {.interpreter_threads = 16,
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
     .code_first_line = 72,
     .code_instructions = 184,
     .text_ascii_data = 48,
     CODE_FIELDS},
    /* 3.12: a C frame, and an entry frame on the C stack. */
    {.interpreter_threads = 72,
     .thread_next = 8,
     .thread_id = 136,
     .thread_frame = 56,
     .cframe_previous = 8,
     .frame_previous = 8,
     .frame_instruction = 56,
     .frame_owner = 70,
     .frame_is_entry = RS_PYTHON_ABSENT,
     .code_first_line = 68,
     .code_instructions = 192,
     .text_ascii_data = 40,
     CODE_FIELDS},
    /* 3.13: only the entry frame. */
    {.interpreter_next = 96,
     .interpreter_threads = 176,
     .thread_next = 8,
     .thread_id = 152,
     .thread_frame = 72,
     .cframe_frame = RS_PYTHON_ABSENT,
     .frame_previous = 8,
     .frame_instruction = 56,
     .frame_owner = 70,
     .frame_is_entry = RS_PYTHON_ABSENT,
     .code_first_line = 68,
     .code_instructions = 200,
     .text_ascii_data = 40,
     CODE_FIELDS},
    /* 3.14: as 3.13, and the pointer to the code may have a tag. */
    {.interpreter_next = 96,
     .interpreter_threads = 176,
     .thread_next = 8,
     .thread_id = 152,
     .thread_frame = 72,
     .cframe_frame = RS_PYTHON_ABSENT,
     .frame_previous = 8,
     .frame_instruction = 56,
     .frame_owner = 74,
     .frame_is_entry = RS_PYTHON_ABSENT,
     .code_first_line = 68,
     .code_instructions = 208,
     .text_ascii_data = 40,
     CODE_FIELDS},
};

struct frame {
    __u64 address;
    __u64 code;
    __u32 instruction;
    __u64 entry; /* where its call of the interpreter is on the C stack */
};

static struct {
    struct rs_python python;
    struct frame frames[MAX_FRAMES]; /* leaf first */
    size_t count;
    __u64 thread;
    __u64 idle_thread;
} image;

static __u64 make_sequence(const char *text, size_t size, size_t offset)
{
    __u64 object = played_allocate(96);
    played_store(object + PYTHON_LENGTH_OFFSET, size, 8);
    played_store(object + PYTHON_TEXT_STATE_OFFSET, 1 << 2 | 32 | 64, 8);
    memcpy(played_at(object + offset), text, size);
    return object;
}

static __u64 make_code(size_t number)
{
    const struct rs_python *python = &image.python;
    char name[16];
    size_t length = (size_t)snprintf(name, sizeof(name), "f%zu", number);
    __u64 code = played_allocate(RS_PYTHON_OBJECT_SIZE);
    played_store(code + PYTHON_TYPE_OFFSET, CODE_TYPE, 8);
    played_store(code + python->code_name, make_sequence(name, length, python->text_ascii_data), 8);
    played_store(code + python->code_file, make_sequence("a.py", 4, python->text_ascii_data), 8);
    played_store(code + python->code_lines, make_sequence(LINES, 4, PYTHON_BYTES_DATA_OFFSET), 8);
    played_store(code + python->code_first_line, 10 + number, 4);
    return code;
}

/* Puts a call of the interpreter on top of a frame and a C frame, and moves both on. */
static __u64 make_call(__u64 *frame, __u64 *cframe)
{
    const struct rs_python *python = &image.python;
    if (python->cframe_frame != RS_PYTHON_ABSENT) {
        __u64 fresh = played_allocate(32);
        played_store(fresh + python->cframe_previous, *cframe, 8);
        *cframe = fresh;
    }
    if (python->frame_is_entry != RS_PYTHON_ABSENT)
        return *cframe;
    __u64 entry = played_allocate(96);
    played_store(entry + python->frame_previous, *frame, 8);
    played_store(entry + python->frame_owner, PYTHON_FIRST_ENTRY_OWNER, 1);
    *frame = entry;
    return entry;
}

/* Returns what the thread points to. Every third frame is far into a long function. */
static __u64 make_frames(size_t count, size_t frames_a_call, bool has_tags)
{
    const struct rs_python *python = &image.python;
    __u64 top = 0;
    __u64 cframe = 0;
    __u64 entry = 0;
    for (size_t i = count; i-- > 0;) {
        bool begins_call = i == count - 1 || i % frames_a_call == frames_a_call - 1;
        if (begins_call)
            entry = make_call(&top, &cframe);
        struct frame *frame = &image.frames[i];
        *frame = (struct frame){played_allocate(96), make_code(i),
                                i % 3 == 2 ? LONG_INSTRUCTION + i : i, entry};
        played_store(frame->address + python->frame_previous, top, 8);
        played_store(frame->address + python->frame_code, frame->code | has_tags, 8);
        played_store(frame->address + python->frame_instruction,
                     frame->code + python->code_instructions + 2ull * frame->instruction, 8);
        if (python->frame_is_entry != RS_PYTHON_ABSENT)
            played_store(frame->address + python->frame_is_entry, begins_call, 1);
        top = frame->address;
    }
    if (python->cframe_frame == RS_PYTHON_ABSENT)
        return top;
    played_store(cframe + python->cframe_frame, top, 8);
    return cframe;
}

static __u64 make_thread(__u64 id, __u64 top, __u64 next)
{
    __u64 thread = played_allocate(RS_PYTHON_OBJECT_SIZE);
    played_store(thread + image.python.thread_id, id, 8);
    played_store(thread + image.python.thread_frame, top, 8);
    played_store(thread + image.python.thread_next, next, 8);
    return thread;
}

static __u64 make_interpreter(__u64 threads, __u64 next)
{
    __u64 interpreter = played_allocate(RS_PYTHON_OBJECT_SIZE);
    played_store(interpreter + image.python.interpreter_threads, threads, 8);
    played_store(interpreter + image.python.interpreter_next, next, 8);
    return interpreter;
}

/* The thread is idle in the first interpreter, and is the second thread of the second. */
static void build(size_t layout, size_t count, size_t frames_a_call)
{
    memset(&image, 0, sizeof(image));
    played_reset();
    image.python = layouts[layout];
    image.python.interpreters = played_allocate(8);
    image.count = count;
    __u64 top = make_frames(count, frames_a_call, layout == COUNT_OF(layouts) - 1);
    image.thread = make_thread(OWN_THREAD, top, 0);
    image.idle_thread = make_thread(OWN_THREAD, 0, 0);
    __u64 second = make_interpreter(make_thread(OWN_THREAD + (1 << 20), top, image.thread), 0);
    played_store(image.python.interpreters, make_interpreter(image.idle_thread, second), 8);
}

static struct played_stack walk_thread(void)
{
    return played_walk(&python_runtime, &image.python,
                       &(struct rs_thread){.thread_pointer = OWN_THREAD});
}

/* They must be the innermost frames, each under its own call of the interpreter. */
static void expect_innermost(struct played_stack stack)
{
    const char *at = stack.text;
    const uint64_t *word = stack.words;
    for (size_t i = 0; i < stack.frames; i++, word += RS_FRAME_WORDS(*word)) {
        if (i == 0 || image.frames[i].entry != image.frames[i - 1].entry) {
            assert_int_equal(*at++, '|');
            assert_int_equal(*word++, RS_ANCHOR(0, image.frames[i].entry));
        }
        char expected[32];
        size_t line = 10 + i + (image.frames[i].instruction - 1 < 2);
        size_t length = (size_t)snprintf(expected, sizeof(expected), "f%zu a.py:%zu;", i, line);
        assert_memory_equal(at, expected, length);
        at += length;
    }
}

static void every_layout_gives_all_frames(void **state)
{
    (void)state;
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        for (size_t frames_a_call = 1; frames_a_call < 6; frames_a_call++) {
            build(layout, 13, frames_a_call);
            struct played_stack stack = walk_thread();
            assert_int_equal(stack.stop, RS_STOP_WHOLE);
            assert_int_equal(stack.frames, 13);
            expect_innermost(stack);
        }
    }
}

/* A walk with no frames at all is marked by the recorder, which sees the interpreter's loop. */
static void a_failed_read_never_hides_a_cut(void **state)
{
    (void)state;
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        build(layout, 9, 3);
        walk_thread();
        size_t reads = played_memory.reads;
        size_t cuts = 0;
        for (played_memory.failing = 1; played_memory.failing <= reads; played_memory.failing++) {
            struct played_stack stack = walk_thread();
            if (stack.stop == RS_STOP_WHOLE)
                assert_true(stack.frames == 0 || stack.frames == 9);
            else
                assert_int_equal(stack.stop, RS_STOP_BAD_FRAME);
            cuts += stack.stop != RS_STOP_WHOLE;
        }
        assert_true(cuts >= 3ul * 9);
    }
}

static void too_little_room_keeps_the_innermost_frames_and_says_so(void **state)
{
    (void)state;
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        build(layout, MAX_FRAMES, 50);
        struct played_stack stack = walk_thread();
        assert_int_equal(stack.stop, RS_STOP_TOO_DEEP);
        assert_true(stack.frames > RS_MAX_USER_FRAMES);
        expect_innermost(stack);
    }
}

static void a_circle_of_frames_ends_and_an_object_that_is_not_code_stops_the_walk(void **state)
{
    (void)state;
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        build(layout, 6, 3);
        played_store(image.frames[4].code + PYTHON_TYPE_OFFSET, CODE_TYPE + 8, 8);
        struct played_stack stack = walk_thread();
        assert_int_equal(stack.stop, RS_STOP_BAD_FRAME);
        assert_int_equal(stack.frames, 3);
        played_store(image.frames[1].address + image.python.frame_previous, image.frames[0].address,
                     8);
        stack = walk_thread();
        assert_int_equal(stack.stop, RS_STOP_TOO_DEEP);
        assert_int_equal(stack.frames, 0);
    }
}

static void damaged_memory_stays_within_every_bound(void **state)
{
    (void)state;
    for (size_t round = 0; round < 100; round++) {
        build(round % COUNT_OF(layouts), 4, 2);
        for (int i = 0; i < 10; i++) {
            random_damage(played_memory.bytes, played_memory.used);
            assert_in_range(walk_thread().stop, RS_STOP_WHOLE, RS_STOP_TOO_DEEP);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_gives_all_frames),
        cmocka_unit_test(a_failed_read_never_hides_a_cut),
        cmocka_unit_test(too_little_room_keeps_the_innermost_frames_and_says_so),
        cmocka_unit_test(a_circle_of_frames_ends_and_an_object_that_is_not_code_stops_the_walk),
        seeded_test(damaged_memory_stays_within_every_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
