/* Turns the walker's notes into names, files and lines. */
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "runtimes/notes.h"
#include "runtimes/perl/perl.h"

#define LANGUAGE "perl"
#define NO_FILE "[perl]"
#define KEY_IS_UTF8 1

static const char *const names_of_kinds[RS_PERL_KINDS] = {
    [RS_PERL_MAIN] = "<main>", [RS_PERL_REQUIRE] = "<require>", [RS_PERL_EVAL] = "<eval>",
    [RS_PERL_SORT] = "<sort>", [RS_PERL_REGEX] = "<regex>",     [RS_PERL_DEFER] = "<defer>"};

/* A key is Latin-1 unless its flags say UTF-8. Returns false if the bytes are not a key's. */
static bool put_key(struct buffer *out, struct cursor key)
{
    size_t size = cursor_left(&key);
    if (key.failed || size < 2)
        return false;
    bool is_cut = key.at[size - 2] != 0;
    if (is_cut && size < RS_PERL_MAX_TEXT)
        return false;
    bool is_utf8 = is_cut || key.at[size - 1] & KEY_IS_UTF8;
    for (size_t i = 0; i < size - 2; i++) {
        if (is_utf8)
            buffer_put_fixed(out, key.at[i], 1);
        else
            text_put_code_point(out, key.at[i]);
    }
    return true;
}

/* As `caller` has it, which calls a package that has lost its name __ANON__. "" if unknown. */
static const char *qualify(struct buffer *out, struct cursor package, struct cursor name,
                           bool is_lexical)
{
    if (!is_lexical) {
        if (!package.failed && !cursor_left(&package))
            buffer_put_text(out, "__ANON__");
        else if (!put_key(out, package))
            return "";
        buffer_put_text(out, "::");
    }
    return put_key(out, name) ? buffer_text(out) : "";
}

static const char *path_of(struct buffer *out, struct cursor path)
{
    if (path.failed || !cursor_left(&path) || !*path.at)
        return NO_FILE;
    buffer_put(out, path.at, cursor_left(&path));
    return buffer_text(out);
}

void perl_take_note(struct runtime_instance *instance, struct cursor in, uint64_t time)
{
    uint64_t id = note_take_word(&in);
    uint64_t kind = note_take_word(&in);
    uint32_t line = (uint32_t)note_take_word(&in);
    struct source_place place = {LANGUAGE, .first_line = (uint32_t)note_take_word(&in)};
    if (kind >= RS_PERL_KINDS || !described_has_room(&instance->described, id))
        return;
    CLEANUP(buffer_deinit) struct buffer name_storage = {0};
    CLEANUP(buffer_deinit) struct buffer package_storage = {0};
    CLEANUP(buffer_deinit) struct buffer path_storage = {0};
    struct cursor name = note_take_part(instance, &in, &name_storage);
    struct cursor package = note_take_part(instance, &in, &package_storage);
    struct cursor path = note_take_part(instance, &in, &path_storage);
    if (in.failed)
        return;
    CLEANUP(buffer_deinit) struct buffer name_text = {0};
    CLEANUP(buffer_deinit) struct buffer path_text = {0};
    place.name = names_of_kinds[kind];
    if (!place.name)
        place.name = qualify(&name_text, package, name, kind == RS_PERL_LEXICAL_SUB);
    place.path = path_of(&path_text, path);
    struct source_function function = source_files_add(instance->sources, place);
    if (!function.file)
        return;
    struct description *statement = described_add(&instance->described, id, function, "", 0, time);
    if (statement && strcmp(place.path, NO_FILE) != 0)
        statement->last_line = line;
}

size_t perl_name_frame(struct runtime_instance *instance, const uint64_t *words, uint64_t time,
                       struct code_address *frames)
{
    uint64_t id = RS_FRAME_VALUE(*words);
    if (id == RS_PERL_NO_FRAME)
        return 0;
    const struct description *statement = described_find(&instance->described, id, time);
    if (!statement)
        return runtime_unnamed_frame(instance, LANGUAGE, NO_FILE, frames);
    *frames = source_frame(statement->function, statement->last_line, false);
    return 1;
}
