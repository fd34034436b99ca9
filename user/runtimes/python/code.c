#include "runtimes/python/code.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "runtimes/notes.h"
#include "runtimes/python/lines.h"

#define LANGUAGE "cpython"

/* A description's bytes are this, and then the table of lines from its length on. */
struct code_head {
    uint32_t first_line;
    uint32_t minor;
};

void python_put_text(struct buffer *out, struct cursor object, struct rs_python_shapes shapes)
{
    struct cursor in = object;
    uint64_t length = cursor_fixed(&in, sizeof(length));
    cursor_take(&in, RS_PYTHON_TEXT_STATE - sizeof(length));
    uint64_t state = cursor_fixed(&in, 4) >> (shapes.kind_shift & 15);
    size_t width = RS_PYTHON_WIDTH(state);
    if (!RS_PYTHON_IS_COMPACT(state) || width == 0 || width > 4)
        return;
    cursor_take(&object, RS_PYTHON_IS_ASCII(state) ? shapes.ascii_data : shapes.compact_data);
    for (uint64_t i = 0; i < length && cursor_left(&object) >= width; i++) {
        uint32_t point = (uint32_t)cursor_fixed(&object, width);
        /* This is how Python holds a byte of a path that is not UTF-8. */
        if (point >= 0xdc80 && point <= 0xdcff)
            buffer_put_fixed(out, point, 1);
        else
            text_put_code_point(out, point);
    }
}

static const char *take_text(struct runtime_instance *instance, struct cursor *note,
                             struct rs_python_shapes shapes, struct buffer *out)
{
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    python_put_text(out, note_take_part(instance, note, &storage), shapes);
    return buffer_text(out);
}

/* Describes the code by `before` and the note's last part. */
static void add_lines(struct runtime_instance *instance, uint64_t id,
                      struct source_function function, struct cursor before, struct cursor *note,
                      uint64_t time)
{
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    struct cursor lines = note_take_part(instance, note, &storage);
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    buffer_put(&bytes, before.at, cursor_left(&before));
    buffer_put(&bytes, lines.at, cursor_left(&lines));
    if (!bytes.failed)
        described_add(&instance->described, id, function, bytes.data, bytes.size, time);
}

static void take_first_note(struct runtime_instance *instance, uint64_t id, struct cursor in,
                            uint64_t time)
{
    uint32_t first_line = (uint32_t)note_take_word(&in);
    uint64_t word = note_take_word(&in);
    struct rs_python_shapes shapes;
    memcpy(&shapes, &word, sizeof(shapes));
    CLEANUP(buffer_deinit) struct buffer name_storage = {0};
    CLEANUP(buffer_deinit) struct buffer path_storage = {0};
    const char *name = take_text(instance, &in, shapes, &name_storage);
    const char *path = take_text(instance, &in, shapes, &path_storage);
    if (in.failed || !*name)
        return;
    /* The interpreter's own helper, which checks what __init__ returns, is not shown. */
    struct source_function function = {0};
    if (strcmp(name, "__init__") != 0 || strcmp(path, name) != 0) {
        struct source_place place = {LANGUAGE, *path ? path : "[python]", name, first_line};
        function = source_files_add(instance->sources, place);
        if (!function.file)
            return;
    }
    struct code_head head = {first_line, shapes.minor};
    add_lines(instance, id, function, cursor_over(&head, sizeof(head)), &in, time);
}

void python_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time)
{
    uint64_t id = note_take_word(&in);
    uint64_t lines_before = note_take_word(&in);
    if (!described_has_room(&instance->described, id))
        return;
    if (lines_before == 0) {
        take_first_note(instance, id, in, time);
        return;
    }
    /* If a note was lost, the table ends there. */
    const struct description *code = described_find(&instance->described, id, time);
    if (code && code->size - sizeof(struct code_head) == lines_before &&
        lines_before <= RS_PYTHON_MAX_LINES &&
        runtime_shared_has_room(instance->shared, instance->described.charged))
        add_lines(instance, id, code->function, cursor_over(code->bytes, code->size), &in, time);
}

static uint32_t find_line(const struct description *code, uint64_t position)
{
    struct code_head head;
    memcpy(&head, code->bytes, sizeof(head));
    if (position == RS_PYTHON_NOT_BEGUN)
        return head.first_line;
    if (position >= RS_PYTHON_UNKNOWN_POSITION)
        return 0;
    struct cursor in = cursor_over(code->bytes + sizeof(head), code->size - sizeof(head));
    uint64_t length = cursor_fixed(&in, sizeof(length));
    cursor_take(&in, RS_PYTHON_BYTES_DATA - sizeof(length));
    bool is_whole = !in.failed && length <= cursor_left(&in);
    struct python_lines lines = {is_whole ? cursor_split(&in, length) : in, head.first_line,
                                 (uint8_t)head.minor, is_whole};
    return python_find_line(lines, (uint32_t)position - 1);
}

size_t python_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                         struct code_address *frames)
{
    struct description *code = described_find(
        &instance->described, RS_FRAME_VALUE(*words) >> RS_PYTHON_POSITION_BITS, time);
    if (!code)
        return runtime_unnamed_frame(instance, LANGUAGE, "[python]", frames);
    uint64_t position =
        RS_FRAME_WORDS(*words) > 1 ? words[1] : *words & ((1u << RS_PYTHON_POSITION_BITS) - 1);
    if (position != code->last_position) {
        code->last_line = find_line(code, position);
        code->last_position = position;
    }
    *frames = source_frame(code->function, code->last_line, false);
    return code->function.file != NULL;
}
