/* The walk that BPF runs, on memory that is built here in the shape of each version of CPython. */
#include "abi/runtimes/python/walk.h"

#include "support/test.h"

#define BASE 0x7f0000000000ull
#define CODE_TYPE 0x500000ull
#define OWN_THREAD 0x7e0000001000ull
#define MAX_FRAMES 1500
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
    __u64 entry;  /* where its call of the interpreter is on the C stack */
    __u32 native; /* the number of that call's native frame */
};

static struct {
    __u8 bytes[2 << 20];
    size_t used;
    struct rs_python python;
    struct frame frames[MAX_FRAMES]; /* leaf first */
    size_t count;
    __u64 thread;
    __u64 idle_thread;
} image;

static struct {
    size_t reads;
    size_t failing; /* the number of the read that fails, from 1; or 0 */
    __u64 remembered;
    __u64 words[RS_MAX_USER_FRAMES];
    __u64 codes[RS_MAX_USER_FRAMES]; /* of each frame that was emitted */
    size_t frames;
    struct python_walk walk;
} run;

static __u64 allocate(size_t size)
{
    __u64 address = BASE + image.used;
    image.used += size;
    require(image.used <= sizeof(image.bytes));
    return address;
}

static void store(__u64 address, __u64 value, size_t size)
{
    memcpy(image.bytes + (address - BASE), &value, size);
}

static __u64 make_sequence(const char *text, size_t size, size_t offset)
{
    __u64 object = allocate(96);
    store(object + PYTHON_LENGTH_OFFSET, size, 8);
    store(object + PYTHON_TEXT_STATE_OFFSET, 1 << 2 | 32 | 64, 8);
    memcpy(image.bytes + (object - BASE) + offset, text, size);
    return object;
}

static __u64 make_code(size_t number)
{
    const struct rs_python *python = &image.python;
    char name[16];
    size_t length = (size_t)snprintf(name, sizeof(name), "f%zu", number);
    __u64 code = allocate(RS_PYTHON_OBJECT_SIZE);
    store(code + PYTHON_TYPE_OFFSET, CODE_TYPE, 8);
    store(code + python->code_name, make_sequence(name, length, python->text_ascii_data), 8);
    store(code + python->code_file, make_sequence("a.py", 4, python->text_ascii_data), 8);
    store(code + python->code_lines, make_sequence(LINES, 4, PYTHON_BYTES_DATA_OFFSET), 8);
    store(code + python->code_first_line, 10 + number, 4);
    return code;
}

/* Puts a call of the interpreter on top of a frame and a C frame, and moves both on. */
static __u64 make_call(__u64 *frame, __u64 *cframe)
{
    const struct rs_python *python = &image.python;
    if (python->cframe_frame != RS_PYTHON_ABSENT) {
        __u64 fresh = allocate(32);
        store(fresh + python->cframe_previous, *cframe, 8);
        *cframe = fresh;
    }
    if (python->frame_is_entry != RS_PYTHON_ABSENT)
        return *cframe;
    __u64 entry = allocate(96);
    store(entry + python->frame_previous, *frame, 8);
    store(entry + python->frame_owner, PYTHON_FIRST_ENTRY_OWNER, 1);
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
        *frame = (struct frame){allocate(96), make_code(i), i % 3 == 2 ? LONG_INSTRUCTION + i : i,
                                entry, 2 * (i / frames_a_call) + 1};
        store(frame->address + python->frame_previous, top, 8);
        store(frame->address + python->frame_code, frame->code | has_tags, 8);
        store(frame->address + python->frame_instruction,
              frame->code + python->code_instructions + 2ull * frame->instruction, 8);
        if (python->frame_is_entry != RS_PYTHON_ABSENT)
            store(frame->address + python->frame_is_entry, begins_call, 1);
        top = frame->address;
    }
    if (python->cframe_frame == RS_PYTHON_ABSENT)
        return top;
    store(cframe + python->cframe_frame, top, 8);
    return cframe;
}

static __u64 make_thread(__u64 id, __u64 top, __u64 next)
{
    __u64 thread = allocate(RS_PYTHON_OBJECT_SIZE);
    store(thread + image.python.thread_id, id, 8);
    store(thread + image.python.thread_frame, top, 8);
    store(thread + image.python.thread_next, next, 8);
    return thread;
}

static __u64 make_interpreter(__u64 threads, __u64 next)
{
    __u64 interpreter = allocate(RS_PYTHON_OBJECT_SIZE);
    store(interpreter + image.python.interpreter_threads, threads, 8);
    store(interpreter + image.python.interpreter_next, next, 8);
    return interpreter;
}

/* The thread is idle in the first interpreter, and is the second thread of the second. */
static void build(size_t layout, size_t count, size_t frames_a_call)
{
    memset(&image, 0, sizeof(image));
    memset(&run, 0, sizeof(run));
    image.python = layouts[layout];
    image.python.interpreters = allocate(8);
    image.count = count;
    __u64 top = make_frames(count, frames_a_call, layout == COUNT_OF(layouts) - 1);
    image.thread = make_thread(OWN_THREAD, top, 0);
    image.idle_thread = make_thread(OWN_THREAD, 0, 0);
    __u64 second = make_interpreter(make_thread(OWN_THREAD + (1 << 20), top, image.thread), 0);
    store(image.python.interpreters, make_interpreter(image.idle_thread, second), 8);
}

static bool read_image(__u64 address, void *out, __u64 size)
{
    run.reads++;
    if (run.reads == run.failing || address - BASE > sizeof(image.bytes) - size)
        return false;
    memcpy(out, image.bytes + (address - BASE), size);
    return true;
}

static bool python_load(struct python_walk *walk, __u64 address, __u64 size)
{
    require(size <= RS_PYTHON_OBJECT_SIZE);
    return read_image(address, walk->object, size);
}

static __u64 python_field(const struct python_walk *walk, __u64 offset)
{
    require(offset <= RS_PYTHON_OBJECT_SIZE);
    __u64 word;
    memcpy(&word, walk->object + offset, sizeof(word));
    return word;
}

static bool python_copy(struct rs_python_code *code, __u64 offset, __u64 address, __u64 size)
{
    require(sizeof(*code) + offset + size <= RS_PYTHON_MAX_CODE);
    return read_image(address, (char *)(code + 1) + offset, size);
}

static void python_put(struct python_walk *walk, __u32 number, __u64 word)
{
    require(number < walk->room && number <= walk->count);
    run.words[number] = word;
}

static void python_remember_thread(struct python_walk *walk, __u64 thread_id, __u64 thread)
{
    if (thread_id == walk->thread_id)
        run.remembered = thread;
}

/* Like BPF's, it stops at the last native frame if none holds the entry. */
static bool python_is_placed(struct python_walk *walk)
{
    for (size_t i = 0; i < image.count; i++)
        if (image.frames[i].entry == walk->entry)
            return walk->native >= image.frames[i].native;
    return walk->native >= RS_MAX_USER_FRAMES;
}

static enum rs_stop walk_thread(__u64 remembered, __u32 room)
{
    struct python_walk *walk = &run.walk;
    memset(walk, 0xa5, sizeof(*walk));
    walk->python = image.python;
    run.reads = run.frames = 0;
    python_begin(walk, OWN_THREAD, remembered, room);
    for (int step = 0; step < PYTHON_MAX_STEPS && walk->phase != PYTHON_DONE; step++) {
        if (walk->phase == PYTHON_SEARCHING) {
            python_search(walk);
        } else if (walk->phase == PYTHON_PLACING) {
            python_place(walk);
        } else if (python_take_frame(walk)) {
            if (python_take_code(walk))
                run.codes[run.frames++] = walk->code;
        }
    }
    return python_end(walk);
}

/* Reads the words as the recorder does. They must give the innermost frames. Returns how many. */
static size_t count_placed_frames(size_t words)
{
    __u64 anchor = 0;
    size_t found = 0;
    for (size_t at = 0; at < words && at + RS_FRAME_WORDS(run.words[at]) <= words;
         at += RS_FRAME_WORDS(run.words[at])) {
        __u64 word = run.words[at];
        if (word == RS_ANCHOR_UNPLACED)
            break;
        if (RS_FRAME_KIND(word) == RS_FRAME_ANCHOR) {
            anchor = word;
            continue;
        }
        require(found < image.count);
        const struct frame *frame = &image.frames[found];
        assert_int_equal(RS_FRAME_KIND(word), RS_FRAME_python);
        assert_int_equal(anchor, RS_ANCHOR(frame->native, frame->entry));
        assert_int_equal(run.codes[found], frame->code);
        assert_int_equal(RS_FRAME_WORDS(word), frame->instruction < LONG_INSTRUCTION ? 1 : 2);
        assert_int_equal(RS_FRAME_WORDS(word) == 2 ? run.words[at + 1] : word % LONG_INSTRUCTION,
                         frame->instruction);
        found++;
    }
    return found;
}

static void every_layout_gives_all_frames_and_every_prefix_is_valid(void **state)
{
    (void)state;
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        for (size_t frames_a_call = 1; frames_a_call < 6; frames_a_call++) {
            build(layout, 13, frames_a_call);
            assert_int_equal(walk_thread(0, RS_MAX_USER_FRAMES), RS_STOP_WHOLE);
            size_t before = 0;
            for (size_t words = 0; words <= run.walk.count; words++) {
                size_t found = count_placed_frames(words);
                assert_in_range(found, before, before + 1);
                before = found;
            }
            assert_int_equal(before, 13);
        }
    }
}

static void a_remembered_thread_saves_the_search_and_a_stale_one_does_no_harm(void **state)
{
    (void)state;
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        build(layout, 5, 2);
        walk_thread(0, RS_MAX_USER_FRAMES);
        size_t with_search = run.reads;
        assert_int_equal(run.remembered, image.thread);
        const __u64 hints[] = {image.thread, image.idle_thread, image.frames[0].code, 8};
        for (size_t i = 0; i < COUNT_OF(hints); i++) {
            assert_int_equal(walk_thread(hints[i], RS_MAX_USER_FRAMES), RS_STOP_WHOLE);
            assert_int_equal(count_placed_frames(run.walk.count), 5);
            assert_int_equal(run.reads < with_search, i == 0);
        }
    }
}

/* A walk with no frames at all is marked by the recorder, which sees the interpreter's loop. */
static void a_failed_read_never_gives_a_wrong_frame_or_hides_a_cut(void **state)
{
    (void)state;
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        build(layout, 9, 3);
        walk_thread(0, RS_MAX_USER_FRAMES);
        size_t reads = run.reads;
        size_t cuts = 0;
        for (run.failing = 1; run.failing <= reads; run.failing++) {
            enum rs_stop stop = walk_thread(0, RS_MAX_USER_FRAMES);
            size_t found = count_placed_frames(run.walk.count);
            if (stop == RS_STOP_WHOLE)
                assert_true(run.walk.count == 0 || found == 9);
            else
                assert_int_equal(stop, RS_STOP_BAD_FRAME);
            cuts += stop != RS_STOP_WHOLE;
        }
        assert_true(cuts >= 3ul * 9);
    }
}

static void too_little_room_keeps_the_innermost_frames_and_says_so(void **state)
{
    (void)state;
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        build(layout, 12, 4);
        for (__u32 room = 0; room < 24; room++) {
            enum rs_stop stop = walk_thread(0, room);
            size_t found = count_placed_frames(run.walk.count);
            assert_int_equal(found, run.frames);
            assert_int_equal(stop, found == 12 ? RS_STOP_WHOLE : RS_STOP_TOO_DEEP);
            assert_true(found == 12 || run.walk.count + PYTHON_WORDS_A_FRAME > room);
        }
        assert_int_equal(run.frames, 12);
        build(layout, MAX_FRAMES, MAX_FRAMES);
        assert_int_equal(walk_thread(0, RS_MAX_USER_FRAMES), RS_STOP_TOO_DEEP);
        assert_true(count_placed_frames(run.walk.count) > 750);
    }
}

static void a_circle_of_frames_ends_and_an_object_that_is_not_code_stops_the_walk(void **state)
{
    (void)state;
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        build(layout, 6, 3);
        store(image.frames[4].code + PYTHON_TYPE_OFFSET, CODE_TYPE + 8, 8);
        assert_int_equal(walk_thread(0, RS_MAX_USER_FRAMES), RS_STOP_BAD_FRAME);
        assert_int_equal(count_placed_frames(run.walk.count), 3);
        assert_int_equal(run.remembered, 0);
        store(image.frames[1].address + image.python.frame_previous, image.frames[0].address, 8);
        assert_int_equal(walk_thread(0, RS_MAX_USER_FRAMES), RS_STOP_TOO_DEEP);
        assert_int_equal(count_placed_frames(run.walk.count), 0);
    }
}

static void code_is_described_and_other_code_at_its_address_has_another_id(void **state)
{
    (void)state;
    static __u64 space[RS_PYTHON_MAX_CODE / 8];
    struct rs_python_code *code = (void *)space;
    for (size_t layout = 0; layout < COUNT_OF(layouts); layout++) {
        build(layout, 1, 1);
        walk_thread(0, RS_MAX_USER_FRAMES);
        python_describe(&run.walk, code);
        assert_int_equal(code->id, RS_FRAME_VALUE(run.words[1]) >> RS_PYTHON_INSTRUCTION_BITS);
        assert_int_equal(code->first_line, 10);
        assert_memory_equal(code->sizes, ((__u16[]){2, 4, 4}), sizeof(code->sizes));
        assert_memory_equal(code + 1, "f0a.py" LINES, 10);
        store(run.walk.parts[0] + image.python.text_ascii_data, 'g', 1);
        walk_thread(0, RS_MAX_USER_FRAMES);
        assert_int_not_equal(run.walk.id, code->id);
    }
}

static void damaged_memory_stays_within_every_bound(void **state)
{
    (void)state;
    static __u64 space[RS_PYTHON_MAX_CODE / 8];
    for (size_t round = 0; round < 200; round++) {
        build(round % COUNT_OF(layouts), 4, 2);
        for (int i = 0; i < 20; i++) {
            random_damage(image.bytes, image.used);
            __u32 room = (__u32)random_below(16);
            walk_thread(0, room);
            assert_true(run.walk.count <= room);
            python_describe(&run.walk, (void *)space);
            assert_true(((struct rs_python_code *)space)->size <= RS_PYTHON_MAX_CODE);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_gives_all_frames_and_every_prefix_is_valid),
        cmocka_unit_test(a_remembered_thread_saves_the_search_and_a_stale_one_does_no_harm),
        cmocka_unit_test(a_failed_read_never_gives_a_wrong_frame_or_hides_a_cut),
        cmocka_unit_test(too_little_room_keeps_the_innermost_frames_and_says_so),
        cmocka_unit_test(a_circle_of_frames_ends_and_an_object_that_is_not_code_stops_the_walk),
        cmocka_unit_test(code_is_described_and_other_code_at_its_address_has_another_id),
        seeded_test(damaged_memory_stays_within_every_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
