#include "runtimes/jvm/counters.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/cursor.h"

/* The counters are in version 2 of jvmstat's format, whose prologue is followed by entries. */
#define PROLOGUE_FIRST_ENTRY 24
#define ENTRY_LENGTH 0
#define ENTRY_NAME 4
#define ENTRY_VALUE 16
/* The JVM's own counters come first, and are fewer than this holds. */
#define MAX_SIZE (64u << 10)

static uint64_t static_value(const struct process_handle *process, const struct jvm_tables *tables,
                             const char *name)
{
    struct jvm_member member = jvm_find(tables, name);
    return member.is_found ? process_handle_word(process, member.place) : 0;
}

static uint64_t number_at(struct cursor in, uint64_t offset)
{
    cursor_take(&in, offset);
    return cursor_fixed(&in, 4);
}

uint64_t jvm_find_counter(const struct process_handle *process, const struct jvm_tables *tables,
                          const char *name)
{
    uint64_t start = static_value(process, tables, "PerfMemory::_start");
    size_t size = MIN(static_value(process, tables, "PerfMemory::_top") - start, MAX_SIZE);
    AUTO_FREE uint8_t *bytes = start && size ? malloc(size) : NULL;
    if (!bytes || !process_handle_read(process, start, bytes, size))
        return 0;
    struct cursor in = cursor_over(bytes, size);
    uint64_t length = number_at(in, PROLOGUE_FIRST_ENTRY);
    while (length && cursor_take(&in, length)) {
        struct cursor text = in;
        cursor_take(&text, number_at(in, ENTRY_NAME));
        if (strcmp(cursor_string(&text), name) == 0)
            return start + (uint64_t)(in.at - bytes) + number_at(in, ENTRY_VALUE);
        length = number_at(in, ENTRY_LENGTH);
    }
    return 0;
}
