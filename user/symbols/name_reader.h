/* Reads symbols' names from their sources. Private to symbols. One thread at a time. */
#pragma once

#include "symbols/sources.h"

struct name_reader {
    const struct symbol_sources *sources; /* borrowed */
    struct elf_reader strings[SYMBOL_SOURCE_COUNT];
    bool had_version; /* the latest name was followed by one, as in `name@V1` */
};

/* `block` is the least to read at a time. */
void name_reader_init(struct name_reader *reader, const struct symbol_sources *sources, int fd,
                      size_t block);
void name_reader_deinit(struct name_reader *reader);

/* Valid until the next call. Empty for a symbol that names nothing. */
struct cursor name_reader_read(struct name_reader *reader, const struct symbol *symbol);
/* As name_reader_read, but it replaces the contents of `to`, and returns them. */
const char *name_reader_copy(struct name_reader *reader, const struct symbol *symbol,
                             struct buffer *to);
