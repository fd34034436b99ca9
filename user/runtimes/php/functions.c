/* Names PHP's frames, from the walker's notes. See abi/runtimes/php/layout.h. */
#include <string.h>

#include "abi/hash.h"
#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/notes.h"
#include "runtimes/php/php.h"

#define LANGUAGE "php"
#define NO_FILE "[php]"
#define CLOSURE "{closure}"
#define CLOSURE_IN "{closure:"

struct function {
    uint64_t code; /* enum rs_php_code */
    uint32_t first_line;
    struct buffer name;
    struct buffer class; /* an anonymous class's goes on after a NUL */
    struct buffer file;
};

/* The bytes of a description. */
struct extra {
    uint32_t first_line;
    /* Only of a function that the recorder has read for itself. */
    uint32_t op_count;
    uint64_t ops;
    uint64_t read_at;
};

static void function_deinit(struct function *function)
{
    buffer_deinit(&function->name);
    buffer_deinit(&function->class);
    buffer_deinit(&function->file);
}

static uint64_t field_of(const struct buffer *object, size_t offset, size_t size)
{
    struct cursor in = cursor_over(object->data, object->size);
    cursor_take(&in, offset);
    return cursor_fixed(&in, size);
}

/* 0 if it cannot be read. */
static uint64_t read_number(struct runtime_instance *instance, uint64_t address, size_t size)
{
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    return runtime_read_memory(instance, address, size, &bytes) ? field_of(&bytes, 0, size) : 0;
}

/* `string` is as a note's word. */
static bool read_string(struct runtime_instance *instance, uint64_t string, struct buffer *out)
{
    if (!string)
        return true;
    if (string & RS_PHP_UNREAD)
        string = read_number(instance, string & ~RS_PHP_UNREAD, sizeof(string));
    if (!runtime_read_memory(instance, string, RS_PHP_STRING_TEXT, out) ||
        !RS_PHP_IS_STRING(field_of(out, RS_PHP_STRING_TYPE, 1)))
        return false;
    uint64_t length = MIN(field_of(out, RS_PHP_STRING_LENGTH, 8), (uint64_t)RS_PHP_MAX_TEXT);
    out->size = 0;
    return length == 0 || runtime_read_memory(instance, string + RS_PHP_STRING_TEXT, length, out);
}

static bool take_string(struct runtime_instance *instance, struct cursor *in, struct buffer *out)
{
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    uint64_t string = note_take_word(in);
    struct cursor part = note_take_part(instance, in, &storage);
    if (in->failed || part.failed)
        return false;
    buffer_put(out, part.at, cursor_left(&part));
    return read_string(instance, string, out);
}

/*
 * Up to 8.3 a closure is named `Space\{closure}`. From 8.4 it is `{closure:Space\outer():12}`, in
 * which a file or another closure may take the function's place. Returns whether it is either.
 */
static bool find_closure_space(const char *name, struct cursor *space)
{
    if (!strstr(name, CLOSURE) && !strstr(name, CLOSURE_IN))
        return false;
    while (strncmp(name, CLOSURE_IN, strlen(CLOSURE_IN)) == 0)
        name += strlen(CLOSURE_IN);
    const char *last = *name == '/' ? NULL : strrchr(name, '\\');
    *space = cursor_over(name, last ? (size_t)(last + 1 - name) : 0);
    return true;
}

static const char *qualify(struct function *function, struct buffer *out)
{
    const char *name = buffer_text(&function->name);
    const char *class = buffer_text(&function->class);
    if (!*name && function->code == RS_PHP_SCRIPT)
        return "{main}";
    if (!*name)
        return function->code == RS_PHP_EVAL ? "{eval}" : "{include}";
    if (*class)
        buffer_printf(out, "%s::", class);
    struct cursor space;
    bool is_closure = find_closure_space(name, &space);
    if (is_closure && !*class)
        buffer_put(out, space.at, cursor_left(&space));
    buffer_put_text(out, is_closure ? CLOSURE : name);
    return buffer_text(out);
}

static struct description *describe(struct runtime_instance *instance, uint64_t id,
                                    struct function *function, struct extra extra, uint64_t time)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    const char *path = function->file.size ? buffer_text(&function->file) : NO_FILE;
    struct source_place place = {LANGUAGE, path, qualify(function, &name), function->first_line};
    if (name.failed || function->name.failed || function->class.failed || function->file.failed)
        return NULL;
    struct source_function added = source_files_add(instance->sources, place);
    extra.first_line = function->first_line;
    return added.file ? described_add(&instance->described, id, added, &extra, sizeof(extra), time)
                      : NULL;
}

void php_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time)
{
    uint64_t id = note_take_word(&in);
    CLEANUP(function_deinit) struct function function = {.code = note_take_word(&in)};
    function.first_line = (uint32_t)note_take_word(&in);
    if (described_has_room(&instance->described, id) &&
        take_string(instance, &in, &function.name) && take_string(instance, &in, &function.class) &&
        take_string(instance, &in, &function.file))
        describe(instance, id, &function, (struct extra){0}, time);
}

static struct extra extra_of(const struct description *description)
{
    struct extra extra;
    memcpy(&extra, description->bytes, sizeof(extra));
    return extra;
}

/* Reading it brings its page into the process, so only stacks from before then ask again. */
static struct description *read_function(struct runtime_instance *instance, uint64_t address,
                                         bool is_root, uint64_t time)
{
    uint64_t id = hash_mix(hash_mix(address, 0), is_root) | RS_PHP_UNREAD;
    struct description *known = described_find(&instance->described, id, time);
    if (known && time <= extra_of(known).read_at)
        return known;
    if (!runtime_file_is_usable(instance->file) || !described_has_room(&instance->described, id))
        return NULL;
    const struct rs_php *php = &php_facts_of(instance->file)->layout;
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    if (!runtime_read_memory(instance, address, php->function_first_line + 4u, &bytes) ||
        field_of(&bytes, 0, 1) != RS_PHP_USER)
        return NULL;
    struct extra extra = {.op_count = (uint32_t)field_of(&bytes, php->function_op_count, 4),
                          .ops = field_of(&bytes, php->function_ops, 8),
                          .read_at = clock_now()};
    CLEANUP(function_deinit)
    struct function function = {.code = is_root ? RS_PHP_SCRIPT : RS_PHP_USER,
                                .first_line =
                                    (uint32_t)field_of(&bytes, php->function_first_line, 4)};
    uint64_t name = field_of(&bytes, RS_PHP_FUNCTION_NAME, 8);
    uint64_t scope = name ? field_of(&bytes, RS_PHP_FUNCTION_CLASS, 8) : 0;
    uint64_t class = scope ? RS_PHP_UNREAD | (scope + RS_PHP_CLASS_NAME) : 0;
    if (!read_string(instance, name, &function.name) ||
        !read_string(instance, class, &function.class) ||
        !read_string(instance, field_of(&bytes, php->function_file, 8), &function.file))
        return NULL;
    return describe(instance, id, &function, extra, time);
}

static uint32_t read_line(struct runtime_instance *instance, struct description *function,
                          uint64_t op)
{
    if (op != function->last_position) {
        function->last_line = (uint32_t)read_number(instance, op + RS_PHP_OP_LINE, 4);
        function->last_position = op;
    }
    return function->last_line;
}

static uint32_t line_of(struct runtime_instance *instance, struct description *function,
                        const uint64_t *words)
{
    struct extra extra = extra_of(function);
    if (RS_FRAME_WORDS(*words) == 1) {
        uint32_t step = *words & ((1u << RS_PHP_LINE_BITS) - 1);
        return step ? extra.first_line + step - 1 : 0;
    }
    if (RS_FRAME_WORDS(*words) == 2 && words[1] & RS_PHP_UNREAD)
        return read_line(instance, function, words[1] & ~RS_PHP_UNREAD);
    if (RS_FRAME_WORDS(*words) == 2)
        return (uint32_t)words[1];
    uint64_t offset = words[2] - extra.ops;
    bool is_own = offset % RS_PHP_OP_SIZE == 0 && offset / RS_PHP_OP_SIZE < extra.op_count;
    return is_own ? read_line(instance, function, words[2]) : 0;
}

size_t php_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                      struct code_address *frames)
{
    /* The JIT saves its instruction only for a call, and nothing says where it is in between. */
    struct php_state *state = instance->state;
    bool has_line = !state->is_leaf_compiled;
    state->is_leaf_compiled = false;
    if (*words == RS_FRAME(RS_FRAME_php, 1, RS_PHP_NO_FRAME))
        return 0;
    struct description *function =
        RS_FRAME_WORDS(*words) == 3
            ? read_function(instance, words[1], RS_FRAME_VALUE(*words) != 0, time)
            : described_find(&instance->described, RS_FRAME_VALUE(*words) >> RS_PHP_LINE_BITS,
                             time);
    if (!function)
        return runtime_unnamed_frame(instance, LANGUAGE, NO_FILE, frames);
    uint32_t line = has_line ? line_of(instance, function, words) : 0;
    *frames = source_frame(function->function, line, false);
    return 1;
}
