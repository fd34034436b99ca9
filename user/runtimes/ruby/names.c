/* Makes the walker's notes into the names that Ruby's own backtraces have had since 3.4. */
#include <string.h>

#include "base/cleanup.h"
#include "runtimes/notes.h"
#include "runtimes/ruby/ruby.h"

#define LANGUAGE "ruby"
#define NO_FILE "[ruby]"

static bool skip_prefix(struct cursor *text, const char *prefix)
{
    if (cursor_left(text) < strlen(prefix) || memcmp(text->at, prefix, strlen(prefix)) != 0)
        return false;
    cursor_take(text, strlen(prefix));
    return true;
}

static void put_text(struct buffer *out, struct cursor text)
{
    if (cursor_left(&text))
        buffer_put(out, text.at, cursor_left(&text));
}

/* Puts the class between "block (2 levels) in " and the method's own name. */
static void put_name(struct buffer *out, struct cursor label, char separator, struct cursor class)
{
    static const char preposition[] = " in ";
    struct cursor rest = label;
    if (skip_prefix(&rest, "block ")) {
        const uint8_t *at = memmem(label.at, cursor_left(&label), preposition, strlen(preposition));
        if (at)
            put_text(out, cursor_split(&label, (size_t)(at - label.at) + strlen(preposition)));
    }
    /* The name of a class that no constant leads to has an address in it. */
    rest = class;
    if (cursor_left(&class) && !skip_prefix(&rest, "#<")) {
        put_text(out, class);
        buffer_put(out, &separator, 1);
    }
    put_text(out, label);
}

/* Ruby's lines are signed, since `eval` takes any. */
static uint32_t line_from(uint64_t word)
{
    return (uint32_t)word <= SOURCE_MAX_LINE ? (uint32_t)word : 0;
}

void ruby_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time)
{
    uint64_t id = note_take_word(&in);
    uint64_t lines = note_take_word(&in);
    if (!id || !described_has_room(&instance->described, id))
        return;
    CLEANUP(buffer_deinit) struct buffer label_storage = {0};
    CLEANUP(buffer_deinit) struct buffer file_storage = {0};
    CLEANUP(buffer_deinit) struct buffer class_storage = {0};
    struct cursor label = note_take_part(instance, &in, &label_storage);
    struct cursor file = note_take_part(instance, &in, &file_storage);
    struct cursor class = cursor_over("", 0);
    char separator = 0;
    if (cursor_left(&in)) {
        separator = (char)note_take_word(&in);
        class = note_take_part(instance, &in, &class_storage);
    }
    if (in.failed || label.failed || file.failed || class.failed)
        return;
    CLEANUP(buffer_deinit) struct buffer name = {0};
    CLEANUP(buffer_deinit) struct buffer path = {0};
    put_name(&name, label, separator, class);
    put_text(&path, file);
    struct source_function function = source_files_add(
        instance->sources, (struct source_place){LANGUAGE, path.size ? buffer_text(&path) : NO_FILE,
                                                 buffer_text(&name), line_from(lines >> 32)});
    struct description *description =
        function.file ? described_add(&instance->described, id, function, NULL, 0, time) : NULL;
    if (description)
        description->last_line = line_from(lines);
}

size_t ruby_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                       struct code_address *frames)
{
    const struct description *place =
        described_find(&instance->described, RS_FRAME_VALUE(*words), time);
    if (!place)
        return runtime_unnamed_frame(instance, LANGUAGE, NO_FILE, frames);
    *frames = source_frame(place->function, place->last_line, false);
    return 1;
}
