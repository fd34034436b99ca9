#include "runtimes/python/code.h"

#include "base/cleanup.h"
#include "base/text.h"
#include "runtimes/notes.h"

#define LANGUAGE "cpython"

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

static const char *take_text(struct runtime_instance *instance, struct cursor *note,
                             struct buffer *out)
{
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    uint64_t width = note_take_word(note);
    struct cursor in = note_take_part(instance, note, &storage);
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

void python_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time)
{
    uint64_t id = note_take_word(&in);
    uint32_t first_line = (uint32_t)note_take_word(&in);
    if (!described_has_room(&instance->described, id))
        return;
    CLEANUP(buffer_deinit) struct buffer name_storage = {0};
    CLEANUP(buffer_deinit) struct buffer path_storage = {0};
    CLEANUP(buffer_deinit) struct buffer lines_storage = {0};
    const char *name = take_text(instance, &in, &name_storage);
    const char *path = take_text(instance, &in, &path_storage);
    struct cursor lines = note_take_part(instance, &in, &lines_storage);
    if (in.failed)
        return;
    /* The interpreter's own helper, which checks what __init__ returns, is not shown. */
    struct source_function function = {0};
    if (strcmp(name, "__init__") != 0 || strcmp(path, name) != 0) {
        function = source_files_add(instance->sources,
                                    (struct source_place){LANGUAGE, path, name, first_line});
        if (!function.file)
            return;
    }
    CLEANUP(buffer_deinit) struct buffer bytes = {0};
    buffer_put_fixed(&bytes, first_line, sizeof(first_line));
    buffer_put(&bytes, lines.at, cursor_left(&lines));
    described_add(&instance->described, id, function, bytes.data, bytes.size, time);
}

size_t python_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                         struct code_address *frames)
{
    struct description *code = described_find(
        &instance->described, RS_FRAME_VALUE(*words) >> RS_PYTHON_INSTRUCTION_BITS, time);
    if (!code)
        return runtime_unnamed_frame(instance, LANGUAGE, "[python]", frames);
    uint32_t instruction =
        RS_FRAME_WORDS(*words) > 1 ? words[1] : *words & ((1u << RS_PYTHON_INSTRUCTION_BITS) - 1);
    if (instruction != code->last_position) {
        struct cursor in = cursor_over(code->bytes, code->size);
        uint32_t first_line = (uint32_t)cursor_fixed(&in, sizeof(first_line));
        code->last_line = python_find_line(in, first_line, instruction);
        code->last_position = instruction;
    }
    *frames = source_frame(code->function, code->last_line, false);
    return code->function.file != NULL;
}
