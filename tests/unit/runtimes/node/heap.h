/* Builds V8's objects and a thread's frames in played memory, for unit tests and fuzz targets. */
#pragma once

#include "abi/runtimes/node/walk.h"
#include "runtimes/node/library.h"
#include "support/played_runtime.h"

extern const struct runtime node_runtime;

#define HEAP_OTHER_TYPE 1000
#define HEAP_LINE 10u /* characters in each line of a script */
#define HEAP_BUILTIN (LIBRARY_BUILTINS + 0x100)
#define HEAP_CPP (LIBRARY_TEXT + 0x100)
#define HEAP_EXIT_FRAME 3
#define HEAP_CODE_SIZE 0x1000

static struct {
    struct rs_node layout;
    struct rs_thread thread;
    uint64_t maps[HEAP_OTHER_TYPE + 1];
    uint64_t scripts;
    uint64_t functions;
    uint64_t construct_frame;
    uint64_t context;
    uint64_t hot;  /* where the scene's optimized code starts */
    uint64_t data; /* the last deoptimization data */
    uint64_t code; /* the last Code */
} heap;

/* From `offset` in some code on, it runs this line of a call. */
struct heap_position {
    uint32_t offset, line, inlining;
};

struct heap_inlining {
    uint64_t shared;
    struct heap_position caller;
};

static inline void heap_set(uint64_t object, uint64_t offset, uint64_t word)
{
    played_store(object - RS_NODE_TAG + offset, word, sizeof(word));
}

static inline uint64_t heap_get(uint64_t object, uint64_t offset)
{
    uint64_t word;
    memcpy(&word, played_at(object - RS_NODE_TAG + offset), sizeof(word));
    return word;
}

static inline uint64_t heap_map(uint32_t type)
{
    if (!heap.maps[type]) {
        heap.maps[type] = played_allocate(16) + RS_NODE_TAG;
        heap_set(heap.maps[type], 8, (uint64_t)type << 32 | 1);
    }
    return heap.maps[type];
}

static inline uint64_t heap_object(uint32_t type, size_t size)
{
    uint64_t object = played_allocate(size) + RS_NODE_TAG;
    heap_set(object, 0, heap_map(type));
    return object;
}

/* `data` is where its contents start. */
static inline uint64_t heap_bytes(uint32_t type, size_t data, const void *bytes, size_t size)
{
    uint64_t array = heap_object(type, data + size + 1);
    heap_set(array, RS_NODE_ARRAY_LENGTH, (uint64_t)size << 32);
    memcpy(played_at(array - RS_NODE_TAG + data), bytes, size);
    return array;
}

static inline uint64_t heap_text(const char *text)
{
    return heap_bytes(RS_NODE_STRING_ONE_BYTE, RS_NODE_STRING_FIRST, text, strlen(text));
}

static inline uint64_t heap_wide_text(const uint16_t *units, size_t count)
{
    uint64_t string = heap_bytes(RS_NODE_SEQUENTIAL, RS_NODE_STRING_FIRST, units, 2 * count);
    heap_set(string, RS_NODE_ARRAY_LENGTH, (uint64_t)count << 32);
    return string;
}

/* A string that leads to its characters. */
static inline uint64_t heap_indirect(enum rs_node_string_shape shape, uint64_t length,
                                     uint64_t first, uint64_t second)
{
    uint64_t string = heap_object(shape | RS_NODE_STRING_ONE_BYTE, 32);
    heap_set(string, RS_NODE_ARRAY_LENGTH, length << 32);
    heap_set(string, RS_NODE_STRING_FIRST, first);
    heap_set(string, RS_NODE_STRING_SECOND, second);
    return string;
}

static inline uint64_t heap_script(uint64_t name)
{
    char source[40 * HEAP_LINE + 1] = {0};
    for (size_t i = 0; i + 1 < sizeof(source); i++)
        source[i] = (i + 1) % HEAP_LINE ? ' ' : '\n';
    uint64_t script = heap_object(heap.layout.script_type, 80);
    heap_set(script, RS_NODE_SCRIPT_SOURCE, heap_text(source));
    heap_set(script, RS_NODE_SCRIPT_NAME, name);
    heap_set(script, RS_NODE_SCRIPT_ID, ++heap.scripts << 32);
    return script;
}

/* A SharedFunctionInfo, whose scope has two variables. */
static inline uint64_t heap_function(uint64_t script, uint64_t name, uint64_t inferred_name)
{
    const struct rs_node *node = &heap.layout;
    uint64_t scope = heap_object(node->scope_type, node->scope_variables + 80);
    uint64_t flags = 1 << 12 | 1 << 14;
    heap_set(scope, NODE_SCOPE_FLAGS, node->scope_start ? flags : flags << 32);
    heap_set(scope, NODE_SCOPE_VARIABLE_COUNT, 2ull << 32);
    heap_set(scope, node->scope_variables + 32, name);
    heap_set(scope, node->scope_variables + 48, inferred_name);
    uint64_t shared = heap_object(node->shared_type, 80);
    heap_set(shared, node->shared_name, scope);
    heap_set(shared, node->shared_script, script);
    heap_set(shared, node->shared_literal_id, ++heap.functions);
    return shared;
}

static inline uint64_t heap_named(uint64_t script, const char *name)
{
    return heap_function(script, heap_text(name), 0);
}

static inline uint64_t heap_pack(struct heap_position position)
{
    return ((position.line - 1) * HEAP_LINE + 1ull) << 1 | (uint64_t)position.inlining << 31;
}

static inline uint8_t *heap_put_number(uint8_t *at, uint64_t number)
{
    for (; number >> 7; number >>= 7)
        *at++ = (uint8_t)(number | 0x80);
    *at = (uint8_t)number;
    return at + 1;
}

/* The list ends with a line of 0. */
static inline uint64_t heap_positions(const struct heap_position *position)
{
    uint8_t bytes[256];
    uint8_t *at = bytes;
    for (uint64_t offset = 0, bits = 0; position->line; position++) {
        int64_t change = (int64_t)(heap_pack(*position) - bits);
        at = heap_put_number(at, (position->offset + 1 - offset) << heap.layout.position_flag_bits);
        at = heap_put_number(at, (uint64_t)change << 1 ^ (uint64_t)(change >> 63));
        offset = position->offset + 1;
        bits = heap_pack(*position);
    }
    return heap_bytes(heap.layout.bytes_type, RS_NODE_ARRAY_DATA, bytes, (size_t)(at - bytes));
}

/* Its bytecodes are at 0, 2, 6 and 8, in the lines from `line` on. The second has a prefix. */
static inline uint64_t heap_bytecode(uint32_t line)
{
    static const uint8_t bytes[] = {2, 0, 0, 2, 0, 0, 2, 0, 2, 0};
    uint64_t bytecode =
        heap_bytes(heap.layout.bytecode_type, heap.layout.bytecode_data, bytes, sizeof(bytes));
    heap_set(bytecode, heap.layout.bytecode_positions,
             heap_positions((struct heap_position[]){
                 {0, line, 0}, {2, line + 1, 0}, {6, line + 2, 0}, {8, line + 3, 0}, {0}}));
    return bytecode;
}

/* Returns the Code, and in `start` the address of its instructions. */
static inline uint64_t heap_code(uint32_t kind, uint64_t data, uint64_t table, uint64_t *start)
{
    const struct rs_node *node = &heap.layout;
    uint64_t header = (played_allocate(HEAP_CODE_SIZE + 256) + 31) / 32 * 32 + RS_NODE_TAG;
    *start = header - RS_NODE_TAG + node->header_size;
    uint64_t code = node->code_start ? heap_object(node->code_type, 80) : header;
    heap_set(header, 0, heap_map(node->code_start ? HEAP_OTHER_TYPE : node->code_type));
    heap_set(header, 8, code);
    heap.code = code;
    if (node->code_start)
        heap_set(code, node->code_start, *start);
    heap_set(code, node->code_flags, kind);
    heap_set(code, node->code_size, 64ull << 32 | HEAP_CODE_SIZE);
    heap_set(code, node->code_data, data);
    heap_set(code, node->code_data + 8, table);
    return code;
}

/* Returns where it starts. After 16 bytes, it has 16 for each bytecode. */
static inline uint64_t heap_baseline(uint64_t shared, uint32_t line)
{
    uint64_t start;
    uint64_t offsets = heap_bytes(heap.layout.bytes_type, RS_NODE_ARRAY_DATA, "\20\20\20\20\20", 5);
    heap_set(shared, NODE_SHARED_DATA,
             heap_code(heap.layout.baseline_kind, heap_bytecode(line), offsets, &start));
    return start;
}

/*
 * Returns where TurboFan's code starts. Its exits start at 0xf00. The call that returns to 0x30
 * returns to 0xf10 once the code has been discarded.
 */
static inline uint64_t heap_optimized(uint64_t shared, const struct heap_inlining *inlinings,
                                      size_t count, const struct heap_position *positions)
{
    const struct rs_node *node = &heap.layout;
    uint64_t entries[2 * 40] = {0};
    uint64_t literals = heap_object(HEAP_OTHER_TYPE, RS_NODE_ARRAY_DATA + 8 * count);
    heap_set(literals, RS_NODE_ARRAY_LENGTH, count << 32);
    for (size_t i = 0; i < count; i++) {
        heap_set(literals, RS_NODE_ARRAY_DATA + 8 * i, inlinings[i].shared | NODE_WEAK_BIT);
        entries[2 * i] = heap_pack(inlinings[i].caller);
        entries[2 * i + 1] = i;
    }
    uint64_t wrapper = heap_object(HEAP_OTHER_TYPE, 16);
    heap_set(wrapper, 8, shared);
    uint64_t data = heap.data = heap_object(HEAP_OTHER_TYPE, 144);
    heap_set(data, RS_NODE_ARRAY_LENGTH, 15ull << 32);
    heap_set(data, node->data_literals, literals);
    heap_set(data, node->data_optimization + 8, node->is_shared_wrapped ? wrapper : shared);
    heap_set(data, node->data_optimization + 16,
             heap_bytes(node->plain_bytes_type, RS_NODE_ARRAY_DATA, entries, 16 * count));
    heap_set(data, node->data_optimization + 24, 0xf00ull << 32);
    uint64_t start;
    heap_code(node->baseline_kind + 2, data, heap_positions(positions), &start);
    uint64_t safepoints = start + HEAP_CODE_SIZE + node->safepoint_count;
    played_store(safepoints, 1 | (1ull | 2 << 4 | 1 << 7) << 32, 8);
    played_store(safepoints + 8, 0x30 | 1 << 16 | 0xf11ull << 24, 5);
    return start;
}

/*
 * Makes the last optimized code, which starts here, Maglev's in the release that gives that no
 * positions. Its call is in the functions of the first two literals.
 */
static inline void heap_make_bare(uint64_t start)
{
    /* The second takes its first two operations from the first. */
    static const uint8_t translations[] = {14, 0, 4,  4,  1, 0, 18, 0, 0, 1, 0, 0,
                                           0,  0, 14, 14, 6, 6, 47, 1, 0, 2, 0, 0};
    heap.layout.bare_maglev = 13;
    heap_set(heap.code, heap.layout.code_flags, heap.layout.baseline_kind + 1u);
    heap_set(heap.code, heap.layout.code_size, 64ull << 32 | HEAP_CODE_SIZE);
    heap_set(
        heap.data, RS_NODE_ARRAY_DATA,
        heap_bytes(heap.layout.bytes_type, RS_NODE_ARRAY_DATA, translations, sizeof(translations)));
    heap_set(heap.data, RS_NODE_ARRAY_DATA + 8 * 13, 14ull << 32);
    played_store(start + HEAP_CODE_SIZE + 16, 0x30 | 1 << 16 | 0xf11ull << 24, 6);
}

/* Calls from the thread's pc to another, which makes a frame with these words below its pointer. */
static inline void heap_call(uint64_t pc, uint64_t marker, uint64_t function)
{
    __u64 *value = heap.thread.registers.value;
    uint64_t fp = value[RS_REG_SP] - 16;
    played_store(fp + 8, value[RS_REG_PC], 8);
    played_store(fp, value[RS_REG_FP], 8);
    played_store(fp - NODE_SLOT_MARKER, marker, 8);
    played_store(fp - NODE_SLOT_FUNCTION, function, 8);
    value[RS_REG_PC] = pc;
    value[RS_REG_FP] = fp;
    value[RS_REG_SP] = fp - NODE_DEEPEST_SLOT;
}

static inline void heap_run(uint64_t shared, uint64_t pc)
{
    uint64_t closure = heap_object(HEAP_OTHER_TYPE, 48);
    heap_set(closure, heap.layout.function_shared, shared);
    heap_call(pc, heap.context, closure);
}

/* Stops the function at its third bytecode, which is in this line. */
static inline void heap_interpret(uint64_t shared, uint32_t line)
{
    heap_run(shared, HEAP_BUILTIN);
    uint64_t fp = heap.thread.registers.value[RS_REG_FP];
    played_store(fp - NODE_SLOT_BYTECODE, heap_bytecode(line - 2), 8);
    played_store(fp - NODE_SLOT_BYTECODE_OFFSET, (heap.layout.bytecode_data + 5ull) << 32, 8);
}

/* Leaves for C++ that keeps no frame pointer. Returns the exit frame. */
static inline uint64_t heap_leave(void)
{
    __u64 *value = heap.thread.registers.value;
    heap_call(HEAP_BUILTIN, 2ull * HEAP_EXIT_FRAME, 0);
    uint64_t fp = value[RS_REG_FP];
    played_store(fp - NODE_SLOT_EXIT_SP, value[RS_REG_SP], 8);
    value[RS_REG_PC] = HEAP_CPP;
    value[RS_REG_SP] -= 512;
    value[RS_REG_FP] = 0;
    return fp;
}

static inline void heap_enter(uint64_t last_exit)
{
    heap_call(HEAP_BUILTIN, 2ull * heap.layout.entry_frame, 0);
    played_store(heap.thread.registers.value[RS_REG_FP] - NODE_SLOT_NEXT_EXIT, last_exit, 8);
}

/* Leaves a thread that has just entered V8. */
static inline void heap_begin(enum library_release release, size_t stack_size)
{
    static struct rs_node layouts[LIBRARY_RELEASES];
    if (!layouts[release].text) {
        struct library library;
        struct error problem;
        library_build(&library, release);
        library_detect(&library, &layouts[release], &problem);
    }
    played_reset();
    memset(&heap, 0, sizeof(heap));
    heap.layout = layouts[release];
    heap.construct_frame = 2ull * (uint64_t)__builtin_ctzll(heap.layout.stub_frames);
    heap.thread.registers.value[RS_REG_SP] = played_allocate(stack_size) + stack_size;
    heap.thread.registers.value[RS_REG_PC] = HEAP_CPP;
    heap.layout.sizes = played_text("\1\1\2\1\1\3\1\1\5");
    heap.layout.sizes_size = 9;
    heap.context = heap_object(HEAP_OTHER_TYPE, 16);
    heap_enter(0);
}

#define HEAP_SCENE                                                                       \
    "|callback a.js:20;|inner b.js:7[i];middle b.js:12[i];hot a.js:30;compiled a.js:16;" \
    "Shop.start a.js:5;"

/* A sleeping thread with a frame of each tier, which C++ has called back into. */
static inline void heap_build_scene(enum library_release release, bool is_discarded)
{
    heap_begin(release, 4096);
    uint64_t a = heap_script(heap_indirect(RS_NODE_CONS, 4, heap_text("a."), heap_text("js")));
    uint64_t b = heap_script(heap_indirect(RS_NODE_SLICED, 4, heap_text("ab.jsx"), 1ull << 32));
    heap_interpret(heap_function(a, heap_text(""), heap_text("Shop.start")), 5);
    heap_call(HEAP_BUILTIN, heap.construct_frame, 0);
    uint64_t compiled = heap_named(a, "compiled");
    heap_run(compiled, heap_baseline(compiled, 14) + 64);
    uint64_t hot = heap_named(a, "hot");
    const struct heap_inlining inlinings[] = {{heap_named(b, "middle"), {.line = 30}},
                                              {heap_named(b, "inner"), {0, 12, 1}}};
    uint64_t start = heap_optimized(
        hot, inlinings, 2, (struct heap_position[]){{0, 29, 0}, {0x20, 7, 2}, {0x30, 31, 0}, {0}});
    heap.hot = start;
    heap_run(hot, start + (is_discarded ? 0xf10 : 0x30));
    heap_enter(heap_leave());
    heap_interpret(heap_named(a, "callback"), 20);
    heap_leave();
}

static inline struct played_stack heap_walk(void)
{
    return played_walk(&node_runtime, &heap.layout, &heap.thread);
}
