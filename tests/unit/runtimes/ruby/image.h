/* Builds a thread of CRuby in played memory, for the unit test and the fuzz target. One thread. */
#pragma once

#include <string.h>

#include "abi/runtimes/ruby/walk.h"
#include "runtimes/ruby/ruby.h"
#include "support/played_runtime.h"

#define IMAGE_MAX_FRAMES 1200
#define IMAGE_MACHINE_TOP 0x7e0000100000ull
#define IMAGE_MACHINE_SIZE 0x10000
#define IMAGE_SHAPES 64
#define IMAGE_FIRST_ID 600
/* An entry of a table of lines starts at every so many words, and is on the next line. */
#define IMAGE_WORDS_A_LINE 3

enum {
    CODE_TOP,
    CODE_METHOD,
    CODE_BLOCK,
    CODE_RESCUE = 4,
    CODE_EVAL = 6,
};

static const char *const image_versions[] = {"3.1.2p20", "3.2.2", "3.3.8", "3.4.1", "4.0.6"};

static struct image {
    struct ruby_facts facts;
    struct rs_thread thread;
    uint64_t context;
    uint64_t frame;
    uint64_t names; /* the elements of the chunk of ids that is in use */
    uint64_t shapes;
    uint64_t id_count, shape_count, serial;
} image;

static inline uint64_t image_word(uint64_t address)
{
    uint64_t word;
    memcpy(&word, played_at(address), sizeof(word));
    return word;
}

static inline uint64_t image_words(const uint64_t *words, size_t count, size_t size)
{
    uint64_t address = played_allocate(MAX(size, count * 8));
    memcpy(played_at(address), words, count * 8);
    return address;
}

#define IMAGE_OBJECT(size, ...) \
    image_words((const uint64_t[]){__VA_ARGS__}, COUNT_OF(((const uint64_t[]){__VA_ARGS__})), size)

static inline uint64_t image_string(const char *text)
{
    size_t length = strlen(text);
    bool is_small = image.facts.layout.has_small_objects;
    if (length > 15)
        return IMAGE_OBJECT(40, RUBY_STRING | RUBY_STRING_IS_OUTSIDE, 0, length, played_text(text));
    uint64_t string = IMAGE_OBJECT(40, RUBY_STRING | (is_small ? length << 14 : 0), 0, length);
    memcpy(played_at(string + (is_small ? 16 : 24)), text, length + 1);
    return string;
}

/* `scope` is 1 for a local variable's or a method's name, and 3 for an instance variable's. */
static inline uint64_t image_id(const char *name, uint64_t scope)
{
    uint64_t number = IMAGE_FIRST_ID + image.id_count++;
    played_store(image.names + number % 512 * 16, image_string(name), 8);
    return number << 4 | scope;
}

/* Other variables come before and after the one that counts. */
static inline uint64_t image_class_with(uint64_t flags, const char *key, uint64_t value,
                                        size_t field)
{
    uint64_t class = IMAGE_OBJECT(160, flags);
    if (image.facts.layout.classes == RS_RUBY_IN_FIELDS) {
        played_store(class + field, value, 8);
        return class;
    }
    uint64_t keys[] = {image_id("@title", 3), image_id("__members__", 1), image_id(key, 1),
                       image_id("__classpatch_", 3)};
    uint64_t values[] = {image_string("Wrong"), image_string("Wrong"), value,
                         image_string("Wrong")};
    uint64_t entries = played_allocate(COUNT_OF(keys) * 24);
    uint64_t shape = 0;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        memcpy(played_at(entries + i * 24), (uint64_t[]){1, keys[i], values[i]}, 24);
        memcpy(played_at(image.shapes + ++image.shape_count * 32),
               (uint64_t[]){0, keys[i], i + 1, shape << 32 | 1}, 32);
        shape = image.shape_count;
    }
    played_store(class + 4, shape, 4);
    played_store(class + 32, image_words(values, COUNT_OF(values), 0), 8);
    played_store(class + 24, IMAGE_OBJECT(0, 0, IMAGE_OBJECT(0, 0, 0, 4, 0, 0, 4, entries)), 8);
    return class;
}

static inline uint64_t image_class(const char *name)
{
    return image_class_with(RUBY_CLASS, "__classpath__", image_string(name), 152);
}

static inline uint64_t image_singleton(uint64_t object)
{
    return image_class_with(RUBY_CLASS | image.facts.layout.singleton_flag, "__attached__", object,
                            image.facts.layout.class_attached);
}

static inline uint64_t image_line_index(size_t size)
{
    uint64_t index = played_allocate(48 + (size / 512 + 1) * 80);
    uint64_t count = 0;
    for (size_t position = 0; position < MAX(size, 54u); position++) {
        bool starts = position % IMAGE_WORDS_A_LINE == 0;
        size_t rest = position - 54;
        uint64_t block = index + 48 + rest / 512 * 80;
        size_t part = rest % 512 / 64;
        if (position >= 54 && rest % 512 == 0)
            played_store(block, count, 4);
        if (position >= 54 && part && rest % 64 == 0)
            played_store(block + 8,
                         image_word(block + 8) | (count - image_word(block)) << 9 * (part - 1), 8);
        count += starts;
        uint64_t at = position < 54 ? index + position / 9 * 8 : block + 16 + part * 8;
        uint64_t bits = position < 54 ? count << position % 9 * 7 : (uint64_t)starts << rest % 64;
        played_store(at, image_word(at) | bits, 8);
    }
    return index;
}

static inline uint64_t image_body(uint64_t code)
{
    return image_word(code + 16);
}

/* Its lines start with `line`. Without a parent it is a method, or a file's top level. */
static inline uint64_t image_code(int type, const char *label, uint64_t path, uint32_t line,
                                  size_t size, uint64_t parent)
{
    const struct rs_ruby *ruby = &image.facts.layout;
    size_t count = (size + IMAGE_WORDS_A_LINE - 1) / IMAGE_WORDS_A_LINE;
    uint64_t entries = played_allocate(count * 12);
    for (size_t i = 0; i < count; i++)
        played_store(entries + i * 12, line + i, 4);
    uint64_t body = IMAGE_OBJECT(192, (uint64_t)size << 32 | (uint64_t)type, played_allocate(16));
    uint64_t code = IMAGE_OBJECT(40, RUBY_CODE, 0, body);
    played_store(body + 64, path, 8);
    played_store(body + 80, image_string(label), 8);
    played_store(body + 88, ruby->has_small_objects ? line * 2 + 1 : line, 4);
    played_store(body + ruby->body_lines, entries, 8);
    played_store(body + ruby->body_lines + 16, count, 4);
    played_store(body + ruby->body_lines + 24, image_line_index(size), 8);
    played_store(body + ruby->body_local_code - 8, parent, 8);
    played_store(body + ruby->body_local_code,
                 parent ? image_word(image_body(parent) + ruby->body_local_code) : code, 8);
    return code;
}

static inline uint64_t image_method(uint64_t owner, const char *name, uint64_t code)
{
    uint64_t id = image_id(name, 1);
    uint64_t definition = IMAGE_OBJECT(0, 0, code, 0, 0, id, ++image.serial);
    return IMAGE_OBJECT(0, RUBY_METHOD_ENTRY, 0, definition, id, owner);
}

/* Returns the frame's scope. It is running the instruction at `position`. */
static inline uint64_t image_push(uint64_t flags, uint64_t code, size_t position, uint64_t entry,
                                  uint64_t outer)
{
    flags |= outer ? 0 : RUBY_SCOPE_IS_OUTERMOST;
    uint64_t scope = IMAGE_OBJECT(0, entry, outer | 1, flags) + 16;
    image.frame -= image.facts.layout.frame_size;
    played_store(image.frame, code ? image_word(image_body(code) + 8) + position * 8 + 8 : 0, 8);
    played_store(image.frame + 16, code, 8);
    played_store(image.frame + 32, scope, 8);
    played_store(image.context + 16, image.frame, 8);
    return scope;
}

/* The thread's own structure comes before its context among the thread-local variables. */
static inline void image_begin(size_t version, size_t frames)
{
    played_reset();
    image = (struct image){.facts.layout = *ruby_layout_of(image_versions[version])};
    struct rs_ruby *ruby = &image.facts.layout;
    image.names = played_allocate(512 * 16);
    uint64_t chunk = IMAGE_OBJECT(0, RUBY_ARRAY, 0, 1024, 0, image.names);
    ruby->symbols =
        IMAGE_OBJECT(0, IMAGE_OBJECT(40, RUBY_ARRAY | RUBY_ARRAY_IS_INSIDE | 2 << 15, 0, 4, chunk));
    image.shapes = played_allocate(IMAGE_SHAPES * 32);
    uint64_t vm = played_allocate(1024);
    memcpy(played_at(vm + 304), (uint64_t[]){vm + 304, vm + 304, 1}, 24); /* an empty list */
    memcpy(played_at(vm + 376), (uint64_t[]){image.shapes, image.shapes, IMAGE_SHAPES}, 24);

    size_t stack_size = (frames + 1) * ruby->frame_size;
    uint64_t stack = played_allocate(stack_size);
    uint64_t thread = IMAGE_OBJECT(256, vm, vm, vm, 0, vm);
    image.frame = stack + stack_size;
    image.context =
        IMAGE_OBJECT(256, stack, stack_size / 8, 0, IMAGE_MACHINE_TOP - 64, 0, 0, thread);
    played_store(image.context + ruby->context_machine_stack, IMAGE_MACHINE_TOP, 8);
    played_store(image.context + ruby->context_machine_stack + 16, IMAGE_MACHINE_SIZE, 8);
    played_store(thread + ruby->thread_context, image.context, 8);
    image.thread.thread_pointer = IMAGE_OBJECT(0, 7, thread, 0, image.context) + 32;
    image.thread.registers.value[RS_REG_SP] = IMAGE_MACHINE_TOP - 4096;
    ruby->block = (struct rs_thread_block){.offset = -32, .size = 32, .access = RS_BLOCK_FIXED};
    ruby->slot = RS_RUBY_UNKNOWN_SLOT;
    image_push(RUBY_KIND_DUMMY | RUBY_SCOPE_ENDS_CALL, 0, 0, 0, 0);
}

#define IMAGE_MIXED_TEXT                                                     \
    "|block (2 levels) in Shop::Till#total (eval):40;|Kernel#eval [ruby]:0;" \
    "block (2 levels) in Shop::Till#total a/rather/long/path/till.rb:31;"    \
    "|Array#each [ruby]:0;Shop::Till#total a/rather/long/path/till.rb:25;"   \
    "Shop.open main.rb:11;nameless main.rb:5;<main> main.rb:3;"

/* A frame of each kind. */
static inline void image_build_mixed(size_t version)
{
    image_begin(version, 12);
    uint64_t file = image_string("main.rb");
    uint64_t paths = IMAGE_OBJECT(40, RUBY_ARRAY | RUBY_ARRAY_IS_INSIDE | 2 << 15, 0,
                                  image_string("a/rather/long/path/till.rb"), 4);
    image_push(RUBY_KIND_TOP | RUBY_SCOPE_ENDS_CALL, image_code(CODE_TOP, "<main>", file, 1, 9, 0),
               6, IMAGE_OBJECT(40, RUBY_INNER | 0x1000), 0);
    uint64_t code = image_code(CODE_METHOD, "nameless", file, 5, 2, 0);
    image_push(RUBY_KIND_METHOD, code, 1,
               image_method(image_class("#<Class:0x7f00>::A"), "nameless", code), 0);
    code = image_code(CODE_METHOD, "open", file, 10, 9, 0);
    image_push(RUBY_KIND_METHOD, code, 3,
               image_method(image_singleton(image_class("Shop")), "open", code), 0);

    code = image_code(CODE_METHOD, "total", paths, 20, 9, 0);
    uint64_t method = image_method(image_class("Shop::Till"), "total", code);
    uint64_t scope =
        image_push(RUBY_KIND_METHOD, code, 0, IMAGE_OBJECT(40, RUBY_SPECIAL_VARIABLES, method), 0);
    code = image_code(CODE_RESCUE, "rescue in total", paths, 25, 9, code);
    scope = image_push(RUBY_KIND_RESCUE, code, 0, 0, scope);
    image_push(RUBY_KIND_C_METHOD, 0, 0, image_method(image_class("Array"), "each", 0), 0);
    image_push(RUBY_KIND_C_BLOCK, 0, 0, 0, scope);
    code = image_code(CODE_BLOCK, "block (2 levels) in total", paths, 30, 9, code);
    scope = image_push(RUBY_KIND_BLOCK | RUBY_SCOPE_ENDS_CALL, code, 4, 0, scope);
    image_push(RUBY_KIND_C_METHOD, 0, 0, image_method(image_class("Kernel"), "eval", 0), 0);
    code = image_code(CODE_EVAL, "<compiled>", image_string("(eval)"), 40, 9, code);
    image_push(RUBY_KIND_EVAL | RUBY_SCOPE_ENDS_CALL, code, 0, 0, scope);
}

static inline struct played_stack image_walk(void)
{
    return played_walk(&ruby_runtime, &image.facts, &image.thread);
}
