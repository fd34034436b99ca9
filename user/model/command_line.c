#include "model/command_line.h"

#include <string.h>

#include "base/buffer.h"
#include "base/cleanup.h"

#define MAX_CONTINUATIONS 3

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

static void put_words(struct buffer *line, const char *text, size_t size)
{
    char *words = size ? buffer_extend(line, size) : NULL;
    for (size_t i = 0; words && i < size; i++)
        words[i] = (char)(text[i] ? text[i] : ' ');
}

static char *join_whole(const char *text, size_t size)
{
    CLEANUP(buffer_deinit) struct buffer line = {0};
    put_words(&line, text, size);
    const char *joined = buffer_text(&line);
    return line.failed ? NULL : strdup(joined);
}

/* Both ends have `size` bytes of arguments that are `length` long. No UTF-8 character is split. */
static char *join_ends(const char *head, const char *tail, size_t size, size_t length)
{
    size_t head_size = size - 1;
    while (size - head_size <= MAX_CONTINUATIONS && continues_character(head[head_size]))
        head_size--;
    size_t skipped = 0;
    while (skipped < MAX_CONTINUATIONS && continues_character(tail[skipped]))
        skipped++;
    CLEANUP(buffer_deinit) struct buffer line = {0};
    put_words(&line, head, head_size);
    buffer_printf(&line, "[... %zu bytes cut ...]", length - head_size - (size - skipped));
    put_words(&line, tail + skipped, size - skipped - !tail[size - 1]);
    const char *joined = buffer_text(&line);
    return line.failed ? NULL : strdup(joined);
}

char *command_line_from_text(const char *arguments, size_t length)
{
    /* A process that sets its title pads it with NULs. */
    size_t size = length;
    while (size && !arguments[size - 1])
        size--;
    if (size < RS_MAX_ARGUMENTS)
        return join_whole(arguments, size);
    length = size + (size < length);
    size_t half = RS_MAX_ARGUMENTS / 2;
    return join_ends(arguments, arguments + length - half, half, length);
}

char *command_line_from_record(const struct rs_arguments *record)
{
    size_t room = record->header.size - sizeof(*record);
    if (record->length <= room)
        return command_line_from_text(record->text, record->length);
    return join_ends(record->text, record->text + room / 2, room / 2, record->length);
}
