#include "runtimes/jvm/sites.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "base/text.h"
#include "runtimes/notes.h"

#define LANGUAGE "jvm"
#define NO_FILE "[jvm]"
#define LONG_STEP 0xff

_Static_assert(RS_JVM_MAX_SCOPES <= RUNTIME_MAX_INLINED, "a site's frames fit");

/* A method's description has these, and a site's has scopes and no function of its own. */
struct line {
    uint16_t index; /* of the bytecode that it starts at */
    uint16_t number;
};

struct scope {
    uint64_t method : 48;
    uint64_t line : 16;
};

/* The low bit of a compressed number is its sign. */
static uint32_t take_signed(struct cursor *in, unsigned skips_zero)
{
    uint32_t sum = 0;
    uint8_t byte = UINT8_MAX;
    for (unsigned shift = 0; byte >= 192 && shift < 30; shift += 6) {
        byte = cursor_byte(in);
        sum += (byte - skips_zero) << shift;
    }
    return sum >> 1 ^ -(sum & 1);
}

/* Returns the least line. A table that has no end gives none, since it need not be in order. */
static uint32_t expand_lines(struct cursor in, unsigned skips_zero, struct buffer *out)
{
    uint32_t index = 0;
    uint32_t number = 0;
    uint32_t least = UINT32_MAX;
    for (uint8_t step; (step = cursor_byte(&in));) {
        index += step == LONG_STEP ? take_signed(&in, skips_zero) : step >> 3u;
        number += step == LONG_STEP ? take_signed(&in, skips_zero) : step & 7u;
        least = MIN(least, (uint16_t)number);
        buffer_put(out, &(struct line){(uint16_t)index, (uint16_t)number}, sizeof(struct line));
    }
    if (in.failed || out->failed)
        out->size = 0;
    return out->size ? least : 0;
}

/* As HotSpot does: the first that starts there, or else the last of the nearest before. */
static uint16_t find_line(const struct description *method, uint16_t index)
{
    const struct line *lines = (const void *)method->bytes;
    struct line best = {0};
    for (size_t i = 0; index != RS_JVM_NO_INDEX && i < method->size / sizeof(*lines); i++) {
        if (lines[i].index == index)
            return lines[i].number;
        if (lines[i].index < index && lines[i].index >= best.index)
            best = lines[i];
    }
    return best.number;
}

/* A class file's UTF-8 has a character beyond 16 bits as two surrogates. */
static const char *take_name(struct runtime_instance *instance, struct cursor *note,
                             struct buffer *out)
{
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    struct cursor in = note_take_part(instance, note, &storage);
    while (cursor_left(&in)) {
        const uint8_t *at = in.at;
        if (cursor_left(&in) >= 6 && at[0] == 0xed && at[1] >> 4 == 0xa && at[3] == 0xed) {
            text_put_code_point(out, 0x10000 + ((at[1] & 15u) << 16 | (at[2] & 63u) << 10 |
                                                (at[4] & 15u) << 6 | (at[5] & 63u)));
            cursor_take(&in, 6);
        } else {
            buffer_put(out, cursor_take(&in, 1), 1);
        }
    }
    return buffer_text(out);
}

/*
 * A class that the JVM has made is named after a count and an address: `A$$Lambda$14+0x7f3a0c00`.
 */
static size_t lasting_length(const char *name)
{
    const char *lambda = strstr(name, "$$Lambda$");
    const char *count = lambda ? lambda + strlen("$$Lambda$") : "";
    size_t digits = strspn(count, "0123456789");
    if (digits && (count[digits] == '\0' || count[digits] == '+'))
        return (size_t)(count - 1 - name);
    const char *address = strrchr(name, '+');
    if (address && strncmp(address, "+0x", 3) == 0 &&
        address[3 + strspn(address + 3, "0123456789abcdef")] == '\0')
        return (size_t)(address - name);
    return strlen(name);
}

static struct source_function add_method(struct runtime_instance *instance, const char *class,
                                         const char *method, const char *file, uint32_t first_line)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    CLEANUP(buffer_deinit) struct buffer path = {0};
    if (*class && *method)
        buffer_printf(&name, "%.*s.%s", (int)lasting_length(class), class, method);
    for (size_t i = 0; i < name.size; i++)
        name.data[i] = name.data[i] == '/' ? '.' : name.data[i];
    const char *package_end = strrchr(class, '/');
    if (*file)
        buffer_printf(&path, "%.*s%s", package_end ? (int)(package_end + 1 - class) : 0, class,
                      file);
    return source_files_add(instance->sources,
                            (struct source_place){LANGUAGE, *file ? buffer_text(&path) : NO_FILE,
                                                  buffer_text(&name), first_line});
}

static void describe_method(struct runtime_instance *instance, unsigned skips_zero, uint64_t id,
                            struct cursor in, uint64_t time)
{
    CLEANUP(buffer_deinit) struct buffer class_storage = {0};
    CLEANUP(buffer_deinit) struct buffer method_storage = {0};
    CLEANUP(buffer_deinit) struct buffer file_storage = {0};
    CLEANUP(buffer_deinit) struct buffer table_storage = {0};
    CLEANUP(buffer_deinit) struct buffer lines = {0};
    const char *class = take_name(instance, &in, &class_storage);
    const char *method = take_name(instance, &in, &method_storage);
    const char *file = take_name(instance, &in, &file_storage);
    uint32_t first_line =
        expand_lines(note_take_part(instance, &in, &table_storage), skips_zero, &lines);
    if (in.failed)
        return;
    struct source_function function = add_method(instance, class, method, file, first_line);
    if (function.file)
        described_add(&instance->described, id, function, lines.data, lines.size, time);
}

static void describe_site(struct runtime_instance *instance, uint64_t id, struct cursor in,
                          uint64_t time)
{
    struct scope scopes[RS_JVM_MAX_SCOPES];
    size_t count = 0;
    while (cursor_left(&in) && count < RS_JVM_MAX_SCOPES) {
        uint64_t word = note_take_word(&in);
        const struct description *method =
            described_find(&instance->described, word >> RS_JVM_INDEX_BITS, time);
        scopes[count++] = (struct scope){word >> RS_JVM_INDEX_BITS,
                                         method ? find_line(method, (uint16_t)word) : 0};
    }
    if (count)
        described_add(&instance->described, id, (struct source_function){0}, scopes,
                      count * sizeof(*scopes), time);
}

static struct description *add_stub(struct runtime_instance *instance, uint64_t id,
                                    const char *name, uint64_t time)
{
    struct source_function function =
        source_files_add(instance->sources, (struct source_place){LANGUAGE, NO_FILE, name, 0});
    return function.file ? described_add(&instance->described, id, function, NULL, 0, time) : NULL;
}

static void describe_stub(struct runtime_instance *instance, uint64_t id, struct cursor in,
                          uint64_t time)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    add_stub(instance, id, take_name(instance, &in, &name), time);
}

void jvm_describe(struct runtime_instance *instance, const struct rs_jvm *layout,
                  enum rs_jvm_note kind, struct cursor in, uint64_t time)
{
    uint64_t id = note_take_word(&in);
    if (in.failed || !described_has_room(&instance->described, id))
        return;
    if (kind == RS_JVM_NOTE_SITE)
        describe_site(instance, id, in, time);
    else if (kind == RS_JVM_NOTE_STUB)
        describe_stub(instance, id, in, time);
    else if (kind == RS_JVM_NOTE_METHOD)
        describe_method(instance, layout->skips_zero, id, in, time);
}

static const struct description *find_site(struct runtime_instance *instance, uint64_t id,
                                           uint64_t time)
{
    static const char *const fixed_names[RS_JVM_FIXED_SITES] = {
        [RS_JVM_CALL_STUB] = "call_stub",
        [RS_JVM_INTERPRETER] = "Interpreter",
        [RS_JVM_GAP] = "[frames in the heap]",
    };
    const struct description *site = described_find(&instance->described, id, time);
    if (!site && id && id < RS_JVM_FIXED_SITES)
        return add_stub(instance, id, fixed_names[id], time);
    return site;
}

size_t jvm_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                      struct code_address *frames)
{
    const struct description *site = find_site(instance, RS_FRAME_VALUE(*words), time);
    if (!site)
        return runtime_unnamed_frame(instance, LANGUAGE, NO_FILE, frames);
    if (site->function.file) {
        *frames = source_frame(site->function, 0, false);
        return 1;
    }
    const struct scope *scopes = (const void *)site->bytes;
    size_t total = site->size / sizeof(*scopes);
    size_t count = 0;
    for (size_t i = 0; i < total; i++) {
        const struct description *method =
            described_find(&instance->described, scopes[i].method, time);
        if (method && method->function.file)
            frames[count++] = source_frame(method->function, scopes[i].line, i + 1 < total);
        else
            count += runtime_unnamed_frame(instance, LANGUAGE, NO_FILE, &frames[count]);
    }
    return count;
}
