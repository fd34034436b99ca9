#include "runtimes/node/code.h"

#include <ctype.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "runtimes/node/lines.h"
#include "runtimes/node/positions.h"
#include "runtimes/node/translations.h"
#include "runtimes/notes.h"

#define FILE_URL "file://"
#define TRANSLATION_EFFORT (1u << 20)

/* A function's description has its source function and a node_script_place. Code's has these. */
struct code_header {
    uint32_t calls;
    uint32_t spans;
};

/* A line of one of the code's calls. */
struct site {
    uint32_t call;
    uint32_t line;
};

/* The first is the code's own function, and each other is inlined at its caller's site. */
struct call {
    uint64_t function;
    struct site caller;
};

struct span {
    uint32_t start;
    struct site site;
};

struct code_format {
    uint64_t tier;
    unsigned position_flag_bits;
    uint64_t safepoint_count;
    uint64_t major; /* V8's, for bare code */
};

#define UNKNOWN_SITE ((struct site){UINT32_MAX, 0})

struct spans {
    struct span *items;
    size_t count;
    size_t capacity;
};

static void spans_deinit(struct spans *spans)
{
    free(spans->items);
}

/* Returns false if a piece cannot be had. */
static bool take_text(struct runtime_instance *instance, struct cursor *note, struct buffer *out)
{
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    uint32_t high = 0; /* the first of a pair of surrogates */
    for (uint64_t width; (width = note_take_word(note));) {
        struct cursor in = note_take_part(instance, note, &storage);
        if (in.failed || width > 2)
            return false;
        while (cursor_left(&in) >= width) {
            uint32_t unit = (uint32_t)cursor_fixed(&in, width);
            bool is_pair = high && unit >> 10 == 0xdc00 >> 10;
            if (is_pair)
                unit = 0x10000 + ((high & 0x3ff) << 10 | (unit & 0x3ff));
            else if (high)
                text_put_code_point(out, high);
            high = unit >> 10 == 0xd800 >> 10 ? unit : 0;
            if (!high)
                text_put_code_point(out, unit ? unit : 0xfffd);
        }
    }
    return !note->failed && !out->failed;
}

/* A module's script is named by its URL. */
static const char *path_of(struct buffer *name)
{
    const char *text = buffer_text(name);
    if (strncmp(text, FILE_URL "/", strlen(FILE_URL "/")) != 0)
        return *text ? text : "[eval]";
    size_t size = 0;
    for (const char *at = text + strlen(FILE_URL); *at; size++) {
        bool is_escape = at[0] == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2]);
        name->data[size] =
            is_escape ? (uint8_t)strtoul((char[]){at[1], at[2], 0}, NULL, 16) : (uint8_t)*at;
        at += is_escape ? 3 : 1;
    }
    name->size = size;
    return buffer_text(name);
}

static void take_function(struct runtime_instance *instance, uint64_t id, struct cursor in,
                          uint64_t time)
{
    if (described_find(&instance->described, id, time) ||
        !described_has_room(&instance->described, id))
        return;
    struct node_script_place script = {.address = note_take_word(&in)};
    script.type = (uint32_t)note_take_word(&in);
    script.id = (uint32_t)note_take_word(&in);
    script.line_offset = (int32_t)note_take_word(&in);
    uint32_t start = (uint32_t)note_take_word(&in);
    CLEANUP(buffer_deinit) struct buffer name = {0};
    CLEANUP(buffer_deinit) struct buffer inferred = {0};
    CLEANUP(buffer_deinit) struct buffer path = {0};
    if (!take_text(instance, &in, &name) || !take_text(instance, &in, &inferred) ||
        !take_text(instance, &in, &path))
        return;
    struct source_place place = {NODE_LANGUAGE, script.address ? path_of(&path) : "[builtin]",
                                 buffer_text(name.size ? &name : &inferred),
                                 node_find_line(instance, script, start, time)};
    place.name = *place.name ? place.name : NODE_ANONYMOUS;
    struct source_function function = source_files_add(instance->sources, place);
    if (function.file)
        described_add(&instance->described, id, function, &script, sizeof(script), time);
}

/* NULL unless the id is a function's. */
static const struct description *find_function(struct runtime_instance *instance, uint64_t id,
                                               uint64_t time)
{
    const struct description *found = id ? described_find(&instance->described, id, time) : NULL;
    return found && found->function.file ? found : NULL;
}

static struct cursor table_of(const struct runtime_instance *instance, enum rs_node_table table)
{
    const struct node_state *state = instance->state;
    return cursor_over(state->tables[table].data, state->tables[table].size);
}

static uint64_t function_of_call(const struct runtime_instance *instance, uint32_t call)
{
    struct cursor in = table_of(instance, RS_NODE_FUNCTIONS);
    cursor_take(&in, call * sizeof(uint64_t));
    return note_take_word(&in);
}

static struct site site_of(struct runtime_instance *instance, struct node_position position,
                           uint64_t time)
{
    const struct description *function =
        find_function(instance, function_of_call(instance, position.inlining), time);
    struct site site = {position.inlining, 0};
    if (function && position.character != NODE_NO_POSITION)
        site.line = node_find_line(instance, *(const struct node_script_place *)function->bytes,
                                   position.character, time);
    return site;
}

static uint32_t put_calls(struct runtime_instance *instance, struct buffer *out, uint64_t time)
{
    struct cursor functions = table_of(instance, RS_NODE_FUNCTIONS);
    struct cursor inlinings = table_of(instance, RS_NODE_INLININGS);
    uint32_t count = 0;
    for (; cursor_left(&functions) >= sizeof(uint64_t) && count <= RS_NODE_MAX_INLININGS; count++) {
        struct call call = {.function = note_take_word(&functions)};
        if (count) {
            struct cursor inlining = cursor_split(&inlinings, RS_NODE_INLINING_SIZE);
            call.caller = site_of(instance, node_unpack_position(note_take_word(&inlining)), time);
            if (inlinings.failed)
                call.caller = UNKNOWN_SITE;
        }
        buffer_put(out, &call, sizeof(call));
    }
    return count;
}

/* Returns false if the tables do not fit together, or without memory. */
static bool list_spans(struct runtime_instance *instance, struct code_format format,
                       struct spans *spans, uint64_t time)
{
    struct node_positions positions = {.in = table_of(instance, RS_NODE_POSITIONS),
                                       .flag_bits = format.position_flag_bits};
    struct node_baseline baseline = {.sizes = table_of(instance, RS_NODE_SIZES),
                                     .offsets = table_of(instance, RS_NODE_OFFSETS),
                                     .bytecodes = table_of(instance, RS_NODE_BYTECODES)};
    struct site last = {0};
    struct node_position position;
    for (struct span span; node_next_position(&positions, &span.start, &position);) {
        if (format.tier == RS_NODE_BASELINE && !node_seek_bytecode(&baseline, span.start))
            return false;
        span.start = format.tier == RS_NODE_BASELINE ? baseline.machine : span.start;
        span.site = site_of(instance, position, time);
        if ((span.site.call != last.call || span.site.line != last.line) && array_push(spans, span))
            return false;
        last = span.site;
    }
    return true;
}

static struct site site_at(const struct spans *spans, uint32_t offset)
{
    size_t rank = array_rank(spans, offset);
    return rank ? spans->items[rank - 1].site : (struct site){0};
}

static int compare_spans(const void *left, const void *right)
{
    return COMPARE(((const struct span *)left)->start, ((const struct span *)right)->start);
}

/* A frame has the address before the one to which its call returns. */
static bool add_return(struct spans *spans, uint32_t offset, struct site site, struct site rest)
{
    return array_push(spans, (struct span){offset - 1, site}) == 0 &&
           array_push(spans, (struct span){offset, rest}) == 0;
}

/* Leaves one span for the address before each exit, with the site of the call that it ends. */
static bool move_to_exits(const struct runtime_instance *instance, struct code_format format,
                          struct spans *spans)
{
    struct node_safepoints safepoints =
        node_open_safepoints(table_of(instance, RS_NODE_SAFEPOINTS), format.safepoint_count,
                             format.tier == RS_NODE_DISCARDED_MAGLEV);
    CLEANUP(spans_deinit) struct spans calls = *spans;
    *spans = (struct spans){0};
    if (calls.count == 0 || array_push(spans, (struct span){0, UNKNOWN_SITE}))
        return false;
    for (struct node_safepoint call; node_next_safepoint(&safepoints, &call);)
        if (!add_return(spans, call.exit, site_at(&calls, call.original - 1), UNKNOWN_SITE))
            return false;
    array_sort(spans, compare_spans);
    return true;
}

/* Whether these are the functions of an inlined call and of its callers. */
static bool is_translation_of(struct cursor inlinings, uint32_t call,
                              const struct node_translation *translation)
{
    size_t depth = translation->count - 1;
    for (; depth && call; depth--) {
        struct cursor in = inlinings;
        cursor_take(&in, (call - 1ul) * RS_NODE_INLINING_SIZE);
        call = node_unpack_position(note_take_word(&in)).inlining;
        if ((uint32_t)note_take_word(&in) != translation->literals[depth] || in.failed)
            return false;
    }
    return !depth && !call;
}

/* Of several calls with the same functions, this gives the first. */
static struct site translate(const struct runtime_instance *instance, uint64_t major,
                             uint32_t point, size_t *effort)
{
    struct cursor inlinings = table_of(instance, RS_NODE_INLININGS);
    size_t count = cursor_left(&inlinings) / RS_NODE_INLINING_SIZE;
    struct node_translation translation;
    *effort -= MIN(*effort, count);
    if (!node_translate(major, table_of(instance, RS_NODE_DEOPTIMIZATION),
                        table_of(instance, RS_NODE_TRANSLATIONS), point, effort, &translation))
        return UNKNOWN_SITE;
    for (uint32_t call = 0; call <= count; call++)
        if (is_translation_of(inlinings, call, &translation))
            return (struct site){call, 0};
    return UNKNOWN_SITE;
}

/* Only its calls tell what is inlined. The rest of the code counts as its own function's. */
static bool list_bare_spans(const struct runtime_instance *instance, struct code_format format,
                            struct spans *spans)
{
    struct node_safepoints safepoints =
        node_open_safepoints(table_of(instance, RS_NODE_SAFEPOINTS), format.safepoint_count, true);
    size_t effort = TRANSLATION_EFFORT;
    if (safepoints.in.failed || array_push(spans, (struct span){0}))
        return false;
    for (struct node_safepoint call; node_next_safepoint(&safepoints, &call);) {
        struct site site = translate(instance, format.major, call.point, &effort);
        if (site.call && (!add_return(spans, call.original, site, (struct site){0}) ||
                          !add_return(spans, call.exit, site, (struct site){0})))
            return false;
    }
    array_sort(spans, compare_spans);
    return true;
}

/* A translation does not tell apart two calls of one function by another. */
static void drop_doubtful_lines(struct call *calls, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        for (size_t j = 1; j < i; j++) {
            struct site *one = &calls[i].caller;
            struct site *other = &calls[j].caller;
            if (calls[i].function == calls[j].function && one->call < count &&
                other->call < count && calls[one->call].function == calls[other->call].function)
                one->line = other->line = 0;
        }
    }
}

static bool find_spans(struct runtime_instance *instance, struct code_format format,
                       struct spans *spans, uint64_t time)
{
    const struct node_state *state = instance->state;
    if (state->lacks_part)
        return false;
    if (format.tier == RS_NODE_BARE_MAGLEV)
        return list_bare_spans(instance, format, spans);
    if (!list_spans(instance, format, spans, time))
        return false;
    return format.tier <= RS_NODE_OPTIMIZED || move_to_exits(instance, format, spans);
}

static void take_code(struct runtime_instance *instance, uint64_t id, uint64_t tier,
                      struct cursor in, uint64_t time)
{
    struct code_format format = {.tier = tier};
    format.position_flag_bits = note_take_word(&in) % 8;
    format.safepoint_count = note_take_word(&in);
    format.major = note_take_word(&in);
    if (in.failed || !described_has_room(&instance->described, id))
        return;
    CLEANUP(spans_deinit) struct spans spans = {0};
    if (!find_spans(instance, format, &spans, time))
        spans.count = 0;
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    struct code_header header = {.spans = (uint32_t)spans.count};
    buffer_put(&bytes, &header, sizeof(header));
    header.calls = put_calls(instance, &bytes, time);
    buffer_put(&bytes, spans.items, spans.count * sizeof(struct span));
    if (bytes.failed || header.calls == 0)
        return;
    memcpy(bytes.data, &header, sizeof(header));
    if (tier == RS_NODE_BARE_MAGLEV)
        drop_doubtful_lines((struct call *)(bytes.data + sizeof(header)), header.calls);
    described_add(&instance->described, id, (struct source_function){0}, bytes.data, bytes.size,
                  time);
}

void node_drop_tables(struct runtime_instance *instance)
{
    struct node_state *state = instance->state;
    for (size_t i = 0; i < RS_NODE_TABLES; i++)
        buffer_deinit(&state->tables[i]);
    *state = (struct node_state){0};
}

static bool take_table(struct runtime_instance *instance, uint64_t table, struct cursor in)
{
    struct node_state *state = instance->state;
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    struct cursor part = note_take_part(instance, &in, &storage);
    if (part.failed || table >= RS_NODE_TABLES ||
        state->tables[table].size + cursor_left(&part) > RS_NODE_MAX_TABLE)
        return false;
    buffer_put(&state->tables[table], part.at, cursor_left(&part));
    return !state->tables[table].failed;
}

void node_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time)
{
    struct node_state *state = instance->state;
    uint64_t kind = note_take_word(&in);
    uint64_t id = note_take_word(&in);
    if (id < RS_NODE_FIRST_ID || id >> RS_NODE_ID_BITS)
        return;
    if (kind == RS_NODE_FUNCTION_NOTE) {
        take_function(instance, id, in, time);
        return;
    }
    uint64_t number = note_take_word(&in);
    uint64_t detail = note_take_word(&in);
    if (number == 0) {
        node_drop_tables(instance);
        state->id = id;
    }
    /* A note between may have been lost. */
    if (id != state->id || number != state->notes++)
        return;
    if (kind == RS_NODE_TABLE_NOTE) {
        bool is_taken = take_table(instance, detail, in);
        state->lacks_part |= !is_taken;
        if (is_taken || detail != RS_NODE_FUNCTIONS)
            return;
    }
    if (kind == RS_NODE_CODE_NOTE)
        take_code(instance, id, detail, in, time);
    node_drop_tables(instance);
}

static size_t put_made_up(struct runtime_instance *instance, const char *path, const char *name,
                          bool is_inlined, struct code_address *frame)
{
    struct source_function function =
        source_files_add(instance->sources, (struct source_place){NODE_LANGUAGE, path, name, 0});
    *frame = source_frame(function, 0, is_inlined);
    return function.file != NULL;
}

static size_t put_call(struct runtime_instance *instance, uint64_t id, struct site site,
                       uint64_t time, struct code_address *frame)
{
    const struct description *function = find_function(instance, id, time);
    if (!function)
        return put_made_up(instance, "[node]", "", site.call != 0, frame);
    *frame = source_frame(function->function, site.line, site.call != 0);
    return 1;
}

/* Where inlined calls cannot be told, one frame without a name stands for them. */
static size_t name_code(struct runtime_instance *instance, const struct description *code,
                        uint32_t offset, uint64_t time, struct code_address *frames)
{
    const struct code_header *header = (const struct code_header *)code->bytes;
    const struct call *calls = (const struct call *)(header + 1);
    struct spans spans = {(struct span *)(calls + header->calls), header->spans, 0};
    struct site site = site_at(&spans, offset);
    if (offset == RS_NODE_NO_OFFSET || spans.count == 0)
        site = UNKNOWN_SITE;
    if (header->calls == 1 && site.call == UNKNOWN_SITE.call)
        site.call = 0;
    size_t count = 0;
    for (size_t depth = 1; site.call; depth++) {
        bool is_known = site.call < header->calls && depth < RUNTIME_MAX_INLINED - 1;
        count += put_call(instance, is_known ? calls[site.call].function : 0, site, time,
                          frames + count);
        site = is_known ? calls[site.call].caller : (struct site){0};
    }
    return count + put_call(instance, calls[0].function, site, time, frames + count);
}

size_t node_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                       struct code_address *frames)
{
    uint64_t id = RS_FRAME_VALUE(*words) >> RS_NODE_OFFSET_BITS;
    if (id == RS_NODE_HIDDEN)
        return 0;
    if (id == RS_NODE_REGEXP)
        return put_made_up(instance, "[regexp]", "RegExp", false, frames);
    const struct description *found = id ? described_find(&instance->described, id, time) : NULL;
    if (!found)
        return put_made_up(instance, "[node]", "", false, frames);
    if (found->function.file) {
        *frames = source_frame(found->function, 0, false);
        return 1;
    }
    uint64_t offset =
        RS_FRAME_WORDS(*words) > 1 ? words[1] : *words & ((1u << RS_NODE_OFFSET_BITS) - 1);
    return name_code(instance, found, (uint32_t)offset, time, frames);
}
