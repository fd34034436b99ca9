#include "symbols/name_reader.h"

#include "symbols/demangle.h"

void name_reader_init(struct name_reader *reader, const struct symbol_sources *sources, int fd,
                      size_t block)
{
    *reader = (struct name_reader){.sources = sources};
    for (enum symbol_source_id id = 0; id < SYMBOL_SOURCE_COUNT; id++)
        reader->strings[id] = symbol_source_strings(&sources->of[id], fd, block);
}

void name_reader_deinit(struct name_reader *reader)
{
    for (enum symbol_source_id id = 0; id < SYMBOL_SOURCE_COUNT; id++)
        elf_reader_deinit(&reader->strings[id]);
}

/* Arm's assemblers mark where code and data begin with $x and $d, perhaps with a suffix. */
static bool is_mapping_symbol(struct cursor name)
{
    return (cursor_match_literal(&name, "$x") || cursor_match_literal(&name, "$d")) &&
           (!cursor_left(&name) || cursor_match_literal(&name, "."));
}

struct cursor name_reader_read(struct name_reader *reader, const struct symbol *symbol)
{
    reader->had_version = false;
    enum symbol_source_id id = symbol_sources_owner(reader->sources, symbol->name);
    if (id == SYMBOL_SOURCE_COUNT)
        return cursor_over(&SYMBOL_OWN_NAMES[symbol->name],
                           strlen(&SYMBOL_OWN_NAMES[symbol->name]));
    const struct symbol_source *source = &reader->sources->of[id];
    struct cursor text = elf_reader_text(&reader->strings[id], symbol->name - source->first_name,
                                         DEMANGLE_MAX_LENGTH);
    if (source->has_mapping_symbols && is_mapping_symbol(text))
        return cursor_over(NULL, 0);
    size_t length = symbol_sources_name_length(reader->sources, symbol->name, (const char *)text.at,
                                               cursor_left(&text));
    reader->had_version = length < cursor_left(&text);
    return cursor_over(text.at, length);
}

const char *name_reader_copy(struct name_reader *reader, const struct symbol *symbol,
                             struct buffer *to)
{
    struct cursor name = name_reader_read(reader, symbol);
    to->size = 0;
    buffer_put(to, name.at, cursor_left(&name));
    return buffer_text(to);
}
