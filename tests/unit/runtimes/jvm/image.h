/* A JVM's code cache, methods and one thread's stack, built in played memory. For x86-64. */
#pragma once

#include "abi/runtimes/jvm/layout.h"
#include "runtimes/jvm/tables_image.h"

#define SEGMENT_SHIFT 7
#define HEAP_SIZE 4096ul
#define INTERPRETER_SIZE 256
#define BYTECODE_SIZE 200
#define IN_LIBRARY (PLAYED_BASE + 64)
#define NOT_A_FRAME 0x1234

/* Offsets in each blob's code. */
#define CODE_SIZE 256
#define BUILT_AT 12
#define EPILOGUE_AT 200
#define DEOPTIMISER_AT 240
/* The return address of the call of this number. */
#define CALL_AT(number) (40 + 20 * (number))

#define FRAME_SIZE 48
#define ORIGINAL_PC_AT 8

struct built_blob {
    uint64_t start;
    uint64_t code;
};

static struct built_jvm {
    uint64_t code;
    size_t heap_count;
    uint64_t segment_maps[RS_JVM_HEAPS];
    uint64_t used[RS_JVM_HEAPS];
    uint64_t interpreter;
    uint64_t call_return;
    uint64_t collector;
    uint32_t serial; /* for the ids of compilations, and the hashes of names */
    /* The thread. */
    uint64_t stack_end;
    uint64_t pc;
    uint64_t sp;
    uint64_t fp;
    uint64_t last_sp_slot; /* of the newest frame, if that is an interpreter's */
    /* Of the scene. */
    uint64_t run;
    uint64_t price;
    struct built_blob checkout;
    struct built_blob total;
} built;

static inline uint64_t new_symbol(const char *text)
{
    uint64_t symbol = played_allocate(8 + strlen(text));
    set(symbol, "Symbol", "_identity_hash", ++built.serial);
    set(symbol, "Symbol", "_hash_and_refcount", built.serial << 16 | 1);
    set(symbol, "Symbol", "_length", strlen(text));
    memcpy(played_at(symbol + offset_of("Symbol", "_body")), text, strlen(text));
    return symbol;
}

/* HotSpot's compressed form. Returns the address after it. */
static inline uint64_t put_number(uint64_t at, uint32_t number)
{
    unsigned skipped = tables.build == JAVA_25;
    unsigned low = 192 - skipped;
    for (int i = 0; i < 4 && number >= low; i++) {
        number -= low;
        played_store(at++, skipped + low + number % 64, 1);
        number /= 64;
    }
    played_store(at, skipped + number, 1);
    return at + 1;
}

/* Its bytecodes 0, 10 and 150 start at `line`, at the next line, and 1,000 lines before `line`. */
static inline uint64_t new_method(const char *class, const char *name, uint16_t line)
{
    uint64_t pool = played_allocate(size_of("ConstantPool") + 3 * 8ul);
    uint64_t klass = played_allocate(size_of("Klass"));
    set(klass, "Klass", "_name", new_symbol(class));
    set(klass, "Klass", "_source_file_name_index", 2);
    set(pool, "ConstantPool", "_source_file_name_index", 2);
    set(pool, "ConstantPool", "_pool_holder", klass);
    set(pool, "ConstantPool", "_length", 3);
    played_store(pool + size_of("ConstantPool") + 8, new_symbol(name), 8);
    played_store(pool + size_of("ConstantPool") + 16, new_symbol("Shop.java"), 8);

    size_t size = size_of("ConstMethod") + BYTECODE_SIZE + 24;
    uint64_t constant = played_allocate(size);
    set(constant, "ConstMethod", "_constants", pool);
    set(constant, "ConstMethod", "_constMethod_size", size / 8);
    set(constant, "ConstMethod", tables.build == JAVA_25 ? "_flags._flags" : "_flags", 1);
    set(constant, "ConstMethod", "_code_size", BYTECODE_SIZE);
    set(constant, "ConstMethod", "_name_index", 1);
    uint64_t at = constant + size_of("ConstMethod") + BYTECODE_SIZE;
    played_store(at, 0xff, 1);
    at = put_number(put_number(at + 1, 0), line * 2);
    played_store(at, 0xff00 | 10 << 3 | 1, 2);
    put_number(put_number(at + 2, 140 * 2), 1001 * 2 - 1);
    return new_word(constant);
}

static inline uint64_t bytecode_of(uint64_t method, uint32_t index)
{
    return *(const uint64_t *)played_at(method) + size_of("ConstMethod") + index;
}

/* Sets whichever of a pointer and an offset this build has. */
static inline void set_place(uint64_t blob, const char *pointer, const char *offset, uint64_t place)
{
    set(blob, "nmethod", pointer, place);
    set(blob, "nmethod", offset, place - blob);
}

static inline struct built_blob new_blob(size_t heap, const char *name, size_t frame_size,
                                         size_t code_size)
{
    size_t size = size_of("nmethod") + code_size;
    size_t segments = ((size_of("HeapBlock") + size) >> SEGMENT_SHIFT) + 1;
    uint64_t block = built.code + heap * HEAP_SIZE + (built.used[heap] << SEGMENT_SHIFT);
    /* A map may take several hops to a block's start. */
    for (size_t i = 0; i < segments; i++)
        played_store(built.segment_maps[heap] + built.used[heap]++, i < 2 ? i : 2, 1);
    set(block, "HeapBlock", "_used", true);
    uint64_t blob = block + size_of("HeapBlock");
    set(blob, "nmethod", "_name", played_text(name));
    set(blob, "nmethod", "_size", size);
    set(blob, "nmethod", "_frame_size", frame_size / 8);
    set_place(blob, "_code_begin", "_code_offset", blob + size_of("nmethod"));
    return (struct built_blob){blob, blob + size_of("nmethod")};
}

struct built_scope {
    uint64_t method;
    uint32_t index;
};

/* Each of the calls is in all of the scopes, which start with the outermost. */
static inline void build_debug_data(uint64_t blob, const struct built_scope *scopes, size_t count,
                                    size_t calls)
{
    uint64_t pcs = played_allocate(calls * 16);
    uint64_t stream = played_allocate(1 + count * 15);
    uint64_t metadata = played_allocate(count * 8);
    uint64_t scope = 0;
    for (uint64_t i = 0, at = stream + 1; i < count; i++) {
        played_store(metadata + i * 8, scopes[i].method, 8);
        uint64_t caller = scope;
        scope = at - stream;
        at = put_number(put_number(put_number(at, caller), i + 1), scopes[i].index + 1);
    }
    for (size_t i = 0; i < calls; i++)
        played_store(pcs + i * 16, scope << 32 | CALL_AT(i), 8);
    uint64_t base = tables.build == JAVA_25 ? pcs - 32 : blob;
    set(blob, "nmethod", "_immutable_data", base);
    set(blob, "nmethod", "_scopes_pcs_offset", pcs - base);
    set(blob, "nmethod", "_dependencies_offset", pcs + calls * 16 - base);
    set(blob, "nmethod", "_scopes_data_offset", stream - base);
    set(blob, "nmethod", "_scopes_data_begin", stream);
    set(blob, "nmethod", "_metadata_offset", metadata - blob);
    set(blob, "nmethod", "_mutable_data", metadata - 24);
    set(blob, "nmethod", "_relocation_size", 24);
}

/* Makes a blob into a new compilation. */
static inline void compile_into(struct built_blob blob, const struct built_scope *scopes,
                                size_t count)
{
    /* mov [rsp - N], eax; push rbp; sub rsp, 32 */
    static const uint8_t prologue[BUILT_AT] = {0x89, 0x84, 0x24, 0x00, 0xc0, 0xfe,
                                               0xff, 0x55, 0x48, 0x83, 0xec, 0x20};
    /* add rsp, 32; pop rbp; cmp rsp, [r15 + N]; ja; ret */
    static const uint8_t epilogue[] = {0x48, 0x83, 0xc4, 0x20, 0x5d, 0x49, 0x3b, 0xa7, 0x40, 0x03,
                                       0x00, 0x00, 0x0f, 0x87, 0x01, 0x00, 0x00, 0x00, 0xc3};
    memcpy(played_at(blob.code), prologue, sizeof(prologue));
    memcpy(played_at(blob.code + EPILOGUE_AT), epilogue, sizeof(epilogue));
    set(blob.start, "nmethod", "_header_size", size_of("nmethod"));
    set(blob.start, "nmethod", "_frame_complete_offset", BUILT_AT);
    set(blob.start, "nmethod", "_method", scopes->method);
    set(blob.start, "nmethod", "_compile_id", ++built.serial);
    set(blob.start, "nmethod", "_orig_pc_offset", ORIGINAL_PC_AT);
    set_place(blob.start, "_deopt_handler_begin",
              tables.build == JAVA_8 ? "_deoptimize_offset" : "_deopt_handler_offset",
              blob.code + DEOPTIMISER_AT);
    build_debug_data(blob.start, scopes, count, 7);
}

static inline struct built_blob compile(const struct built_scope *scopes, size_t count)
{
    struct built_blob blob =
        new_blob(built.serial % built.heap_count, "nmethod", FRAME_SIZE, CODE_SIZE);
    compile_into(blob, scopes, count);
    return blob;
}

static inline uint64_t build_heap(size_t number)
{
    uint64_t heap = played_allocate(size_of("CodeHeap"));
    uint64_t memory = heap + offset_of("CodeHeap", "_memory");
    uint64_t size = built.heap_count == 1 ? RS_JVM_HEAPS * HEAP_SIZE : HEAP_SIZE;
    built.segment_maps[number] = played_allocate(size >> SEGMENT_SHIFT);
    memset(played_at(built.segment_maps[number]), 0xff, size >> SEGMENT_SHIFT);
    set(memory, "VirtualSpace", "_low_boundary", built.code + number * HEAP_SIZE);
    set(memory, "VirtualSpace", "_high_boundary", built.code + number * HEAP_SIZE + size);
    set(heap + offset_of("CodeHeap", "_segmap"), "VirtualSpace", "_low_boundary",
        built.segment_maps[number]);
    set(heap, "CodeHeap", "_log2_segment_size", SEGMENT_SHIFT);
    return heap;
}

static inline void build_code_cache(void)
{
    built.code = played_allocate(RS_JVM_HEAPS * HEAP_SIZE);
    built.heap_count = tables.build == JAVA_8 ? 1 : RS_JVM_HEAPS;
    uint64_t heaps = played_allocate(built.heap_count * 8);
    for (size_t i = 0; i < built.heap_count; i++)
        played_store(heaps + i * 8, build_heap(built.heap_count - 1 - i), 8);
    uint64_t list = played_allocate(size_of("GrowableArray"));
    set(list, "GrowableArray", "_len", built.heap_count);
    set(list, "GrowableArray", "_data", heaps);
    set(0, STATIC, "_heaps", list);
    set(0, STATIC, "_heap", *(const uint64_t *)played_at(heaps));
}

static inline void push(uint64_t word)
{
    built.sp -= 8;
    played_store(built.sp, word, 8);
}

/* The thread has come from libjvm to the call stub, and has room for this many bytes. */
static inline void start_thread(size_t size)
{
    built.stack_end = built.sp = played_allocate(size) + size;
    push(IN_LIBRARY);
    push(NOT_A_FRAME);
    built.fp = built.sp;
    built.sp -= 96;
    built.pc = built.call_return;
    built.last_sp_slot = 0;
}

static inline void build_jvm(enum build build)
{
    build_tables(build);
    built = (struct built_jvm){0};
    build_code_cache();
    built.call_return = new_blob(0, "StubRoutines (1)", 0, CODE_SIZE).code + CALL_AT(0);
    built.interpreter = new_blob(0, "Interpreter", 0, INTERPRETER_SIZE).code;
    built.collector = played_allocate(size_of("CollectedHeap"));
    uint64_t queue = played_allocate(size_of("StubQueue"));
    set(queue, "StubQueue", "_stub_buffer", built.interpreter);
    set(queue, "StubQueue", "_buffer_limit", INTERPRETER_SIZE);
    set(0, STATIC, "_code", queue);
    set(0, STATIC, "_call_stub_return_address", built.call_return);
    set(0, STATIC, "_collectedHeap", built.collector);
    start_thread(1024);
}

static inline void push_call(void)
{
    if (built.last_sp_slot)
        played_store(built.last_sp_slot, built.sp, 8);
    built.last_sp_slot = 0;
    push(built.pc);
    push(built.fp);
}

static inline void push_interpreted(uint64_t method, uint32_t index)
{
    uint64_t sender_sp = built.sp;
    push_call();
    built.fp = built.sp;
    push(sender_sp);
    push(0);
    built.last_sp_slot = built.sp;
    push(method);
    built.sp -= tables.build == JAVA_8 ? 24 : 32;
    push(bytecode_of(method, index));
    built.sp -= 24;
    built.pc = built.interpreter + 100;
}

static inline void push_compiled(struct built_blob blob, uint64_t offset)
{
    push_call();
    built.sp -= FRAME_SIZE - 16;
    built.fp = NOT_A_FRAME;
    built.pc = blob.code + offset;
}

#define BUILT_LEAF "a.Shop.price a/Shop.java:4001[i];a.Shop.total a/Shop.java:2000;"
#define BUILT_CHECKOUT "a.Shop.checkout a/Shop.java:2001;"
#define BUILT_ROOT "a.Shop.run a/Shop.java:1201;call_stub [jvm]:0;"
#define BUILT_SCENE BUILT_LEAF BUILT_CHECKOUT BUILT_ROOT

/* Its leaf is at its fourth call. */
static inline void build_scene(enum build build)
{
    build_jvm(build);
    built.run = new_method("a/Shop", "run", 1200);
    built.price = new_method("a/Shop", "price", 4000);
    built.checkout = compile(&(struct built_scope){new_method("a/Shop", "checkout", 2000), 149}, 1);
    built.total = compile(
        (struct built_scope[]){{new_method("a/Shop", "total", 3000), 199}, {built.price, 10}}, 2);
    push_interpreted(built.run, 12);
    push_compiled(built.checkout, CALL_AT(6));
    push_compiled(built.total, CALL_AT(3));
}
