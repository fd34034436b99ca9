#include "symbols/labels.h"

#include <errno.h>

#include "base/cleanup.h"

/* How many of the symbols before a label may be the one that it is named after. */
#define MAX_BASES 4

/*
 * nasm and yasm call the label `.loop` of `kernel` `kernel.loop`, and one in a macro `..@12.loop`.
 * An assembler that is told to keep the labels that start with `.L` writes those too.
 */
static bool has_name_of_label(struct name_reader *reader, const char *name,
                              const struct symbol *earlier, size_t count)
{
    if (!*name || *name == '.')
        return true;
    if (!strchr(name, '.'))
        return false;
    for (size_t back = 1; back <= MIN(count, MAX_BASES); back++) {
        struct cursor base = name_reader_read(reader, &earlier[count - back]);
        size_t length = cursor_left(&base);
        if (length && strncmp(name, (const char *)base.at, length) == 0 && name[length] == '.')
            return true;
    }
    return false;
}

int labels_drop_by_name(struct symbol_table *table, struct name_reader *reader)
{
    CLEANUP(buffer_deinit) struct buffer name = {0};
    struct symbol *all = table->symbols.items;
    size_t kept = 0;
    for (size_t i = 0; i < table->symbols.count; i++) {
        if (all[i].flags & SYMBOL_DOUBTFUL &&
            has_name_of_label(reader, name_reader_copy(reader, &all[i], &name), all, kept))
            continue;
        all[kept++] = all[i];
    }
    table->symbols.count = kept;
    return name.failed ? -ENOMEM : 0;
}
