#include "runtimes/python/code.h"

#include <xxhash.h>

#include "base/cleanup.h"
#include "base/text.h"

/* An address in a source file is a function's number and a line. */
#define LINE_BITS 24
#define MAX_LINE ((1u << LINE_BITS) - 1)
/* Generated code can have no end of names. A file with more than this starts a new module. */
#define MAX_FUNCTIONS 4096

struct function {
    uint32_t name; /* an offset in `text` */
    uint32_t first_line;
};

struct source {
    struct code_names names;
    struct runtime_shared *shared;
    size_t charged;
    struct map numbers;   /* by a hash of the name and the first line */
    pthread_mutex_t lock; /* for what follows */
    ARRAY(struct function) functions;
    struct buffer text;
};

struct code {
    struct module *source; /* a reference; NULL if it is not to be shown */
    uint64_t used_at;
    uint32_t number;
    uint32_t first_line;
    uint32_t last_instruction;
    uint32_t last_line;
    size_t lines_size;
    uint8_t lines[];
};

static uint32_t take_varint(struct cursor *in)
{
    uint32_t value = 0;
    uint8_t byte = 64;
    for (unsigned shift = 0; byte & 64 && shift < 32; shift += 6) {
        byte = cursor_byte(in);
        value |= (uint32_t)(byte & 63) << shift;
    }
    return value;
}

uint32_t python_find_line(struct cursor table, uint32_t first, uint32_t instruction)
{
    enum {
        FIRST_WITH_STEP = 10,
        FIRST_WITH_VARINT = 13,
        NO_LINE = 15
    };
    uint32_t line = first;
    for (uint64_t covered = 0; cursor_left(&table);) {
        /* Only an entry's first byte has its top bit set. */
        uint8_t head = cursor_byte(&table);
        unsigned form = head >> 3 & 15;
        if (!(head & 128))
            continue;
        if (form >= FIRST_WITH_VARINT && form != NO_LINE) {
            uint32_t change = take_varint(&table);
            line += change & 1 ? 0 - (change >> 1) : change >> 1;
        } else if (form >= FIRST_WITH_STEP && form != NO_LINE) {
            line += form - FIRST_WITH_STEP;
        }
        covered += (head & 7u) + 1;
        if (instruction < covered && !table.failed)
            return form == NO_LINE ? first : line;
    }
    return first;
}

static struct code_place describe(struct code_names *names, uint64_t address, uint64_t time,
                                  struct buffer *name)
{
    (void)time;
    struct source *source = (struct source *)names;
    struct code_place place = {.kind = CODE_INTERPRETED};
    pthread_mutex_lock(&source->lock);
    if (address >> LINE_BITS < source->functions.count) {
        const struct function *function = &source->functions.items[address >> LINE_BITS];
        uint64_t line = address & MAX_LINE;
        place.function = function->first_line;
        place.offset = line - MIN(line, place.function);
        buffer_put_text(name, (const char *)source->text.data + function->name);
    }
    pthread_mutex_unlock(&source->lock);
    return place;
}

static void destroy_source(struct code_names *names)
{
    struct source *source = (struct source *)names;
    runtime_shared_charge(source->shared, &source->charged, 0);
    runtime_shared_release(source->shared);
    map_deinit(&source->numbers);
    array_free(&source->functions);
    buffer_deinit(&source->text);
    free(source);
}

static struct module *find_source(struct python_sources *sources, const char *path)
{
    uint64_t key = XXH3_64bits(path, strlen(path));
    struct module *earlier = map_get_pointer(&sources->modules, key);
    if (earlier && ((struct source *)earlier->names)->functions.count < MAX_FUNCTIONS)
        return earlier;
    struct source *source = malloc(sizeof(*source));
    if (!source)
        return NULL;
    *source = (struct source){.names = {NULL, describe, destroy_source, "cpython"},
                              .shared = runtime_shared_hold(sources->shared),
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    struct module *module = module_create_named(path, &source->names);
    if (!module || map_put_pointer(&sources->modules, key, module)) {
        module_release(module);
        return NULL;
    }
    module_release(earlier);
    return module;
}

/* Without memory, it is a number that has no name. */
static uint32_t number_function(struct module *module, const char *name, uint32_t first_line)
{
    struct source *source = (struct source *)module->names;
    uint64_t key = XXH3_64bits_withSeed(name, strlen(name), first_line);
    uint64_t known = map_get(&source->numbers, key);
    if (known)
        return (uint32_t)known - 1;
    pthread_mutex_lock(&source->lock);
    struct function function = {(uint32_t)source->text.size, first_line};
    buffer_put(&source->text, name, strlen(name) + 1);
    bool failed = source->text.failed || array_push(&source->functions, function);
    pthread_mutex_unlock(&source->lock);
    if (!failed)
        (void)map_put(&source->numbers, key, source->functions.count);
    runtime_shared_charge(source->shared, &source->charged,
                          sizeof(*module) + sizeof(*source) + strlen(module->path) +
                              source->text.capacity + array_bytes(&source->functions) +
                              map_bytes(&source->numbers));
    return failed ? MAX_FUNCTIONS : (uint32_t)source->functions.count - 1;
}

static const char *decode_text(struct cursor in, size_t width, struct buffer *out)
{
    while (width && width <= 4 && cursor_left(&in) >= width) {
        uint32_t point = (uint32_t)cursor_fixed(&in, width);
        /* This is how Python holds a byte of a path that is not UTF-8. */
        if (point >= 0xdc80 && point <= 0xdcff)
            buffer_put_fixed(out, point, 1);
        else
            text_put_code_point(out, point);
    }
    return buffer_text(out);
}

static void drop_code(struct python_codes *codes, struct python_sources *sources, struct code *code)
{
    if (!code)
        return;
    runtime_shared_charge(sources->shared, &codes->charged,
                          codes->charged - sizeof(*code) - code->lines_size -
                              3 * sizeof(struct map_entry));
    module_release(code->source);
    free(code);
}

static void add_code(struct python_codes *codes, struct python_sources *sources,
                     const struct rs_python_code *header, struct cursor in, uint64_t time)
{
    CLEANUP(buffer_deinit) struct buffer name_storage = {0};
    CLEANUP(buffer_deinit) struct buffer path_storage = {0};
    const char *name =
        decode_text(cursor_split(&in, header->sizes[0]), header->widths[0], &name_storage);
    const char *path =
        decode_text(cursor_split(&in, header->sizes[1]), header->widths[1], &path_storage);
    const uint8_t *lines = cursor_take(&in, header->sizes[2]);
    struct code *earlier = map_get_pointer(&codes->by_id, header->id);
    if (in.failed || (!earlier && !runtime_shared_has_room(sources->shared, codes->charged)))
        return;
    /* The interpreter's own helper, which checks what __init__ returns. */
    bool hidden = strcmp(name, "__init__") == 0 && strcmp(path, name) == 0;
    struct module *source = hidden ? NULL : find_source(sources, path);
    AUTO_FREE struct code *code = malloc(sizeof(*code) + header->sizes[2]);
    if (!code || (!source && !hidden) || map_put_pointer(&codes->by_id, header->id, code))
        return;
    *code = (struct code){.source = source ? module_hold(source) : NULL,
                          .used_at = time,
                          .number = source ? number_function(source, name, header->first_line) : 0,
                          .first_line = header->first_line,
                          .last_instruction = UINT32_MAX,
                          .lines_size = header->sizes[2]};
    memcpy(TAKE(code)->lines, lines, header->sizes[2]);
    runtime_shared_charge(sources->shared, &codes->charged,
                          codes->charged + sizeof(*code) + header->sizes[2] +
                              3 * sizeof(struct map_entry));
    drop_code(codes, sources, earlier);
}

void python_codes_add(struct python_codes *codes, struct python_sources *sources, struct cursor in,
                      uint64_t time)
{
    struct rs_python_code header;
    for (const uint8_t *bytes; (bytes = cursor_take(&in, sizeof(header)));) {
        memcpy(&header, bytes, sizeof(header));
        add_code(codes, sources, &header, cursor_split(&in, header.size - sizeof(header)), time);
    }
}

struct module *python_codes_place(struct python_codes *codes, struct python_sources *sources,
                                  const uint64_t *frame, uint64_t time, uint64_t *address)
{
    struct code *code =
        map_get_pointer(&codes->by_id, RS_FRAME_VALUE(*frame) >> RS_PYTHON_INSTRUCTION_BITS);
    *address = 0;
    if (!code)
        return find_source(sources, "[python]");
    uint32_t instruction =
        RS_FRAME_WORDS(*frame) > 1 ? frame[1] : *frame & ((1u << RS_PYTHON_INSTRUCTION_BITS) - 1);
    if (instruction != code->last_instruction)
        code->last_line = python_find_line(cursor_over(code->lines, code->lines_size),
                                           code->first_line, instruction);
    code->last_instruction = instruction;
    code->used_at = time;
    *address = (uint64_t)code->number << LINE_BITS | MIN(code->last_line, MAX_LINE);
    return code->source;
}

struct forgetting {
    struct python_codes *codes;
    struct python_sources *sources;
    uint64_t before;
};

static bool drop_if_old(struct map_entry *entry, void *context)
{
    const struct forgetting *forgetting = context;
    if (((struct code *)entry->pointer)->used_at >= forgetting->before)
        return false;
    drop_code(forgetting->codes, forgetting->sources, entry->pointer);
    return true;
}

void python_codes_forget(struct python_codes *codes, struct python_sources *sources,
                         uint64_t before)
{
    map_remove_if(&codes->by_id, drop_if_old, &(struct forgetting){codes, sources, before});
    if (codes->by_id.count == 0)
        map_deinit(&codes->by_id);
}

static bool release_if_unused(struct map_entry *entry, void *context)
{
    (void)context;
    struct module *module = entry->pointer;
    if (module->references > 1)
        return false;
    module_release(module);
    return true;
}

void python_sources_sweep(struct python_sources *sources)
{
    map_remove_if(&sources->modules, release_if_unused, NULL);
}

void python_sources_deinit(struct python_sources *sources)
{
    map_for_each(entry, &sources->modules)
        module_release(entry->pointer);
    map_deinit(&sources->modules);
}
