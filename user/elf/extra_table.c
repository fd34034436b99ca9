#include "elf/extra_table.h"

#include <errno.h>
#include <stdlib.h>

static const struct extra_format *format_at(extra_format_list *formats, size_t index)
{
    return formats ? formats(index) : NULL;
}

const struct extra_format *extra_format_of(extra_format_list *formats, const struct elf_file *file)
{
    const struct extra_format *format;
    for (size_t i = 0; (format = format_at(formats, i)); i++)
        if (format->is_in(file))
            return format;
    return NULL;
}

struct cursor extra_find_id(extra_format_list *formats, const struct elf_notes *notes)
{
    const struct extra_format *format;
    for (size_t i = 0; (format = format_at(formats, i)); i++) {
        array_for_each(note, &notes->sections) {
            struct cursor id = format->parse_id(elf_data_from(note, 0));
            if (cursor_left(&id))
                return id;
        }
    }
    return cursor_over("", 0);
}

bool extra_is_producer(extra_format_list *formats, const char *producer)
{
    const struct extra_format *format;
    for (size_t i = 0; (format = format_at(formats, i)); i++)
        if (strncmp(producer, format->producer, strlen(format->producer)) == 0)
            return true;
    return false;
}

int extra_table_init(struct extra_table *table, extra_format_list *formats,
                     const struct elf_file *file)
{
    *table = (struct extra_table){0};
    const struct extra_format *format = extra_format_of(formats, file);
    if (!format)
        return 0;
    table->state = calloc(1, format->state_size);
    if (!table->state)
        return -ENOMEM;
    table->format = format;
    if (!format->locate(table, file))
        extra_table_deinit(table);
    return 0;
}

int extra_table_init_for_lines(struct extra_table *table, extra_format_list *formats,
                               const struct elf_file *file)
{
    int status = extra_table_init(table, formats, file);
    if (table->format && !table->format->locate_lines(table, file))
        extra_table_deinit(table);
    return status;
}

void extra_table_deinit(struct extra_table *table)
{
    free(table->state);
    *table = (struct extra_table){0};
}

size_t extra_table_bytes(const struct extra_table *table)
{
    return table->format ? table->format->state_size : 0;
}

int extra_table_note_starts(const struct extra_table *table, int fd, struct splits *splits)
{
    return table->format ? table->format->note_starts(table, fd, splits) : 0;
}
