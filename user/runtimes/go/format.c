#include "runtimes/go/format.h"

#include "base/cleanup.h"
#include "runtimes/go/lines.h"
#include "runtimes/go/unwind.h"

#define NOTE_BUILD_ID 4

/* What `go tool buildid` prints. Go's linker adds a GNU build id only since 1.24. */
static struct cursor parse_id(struct cursor note)
{
    static const char owner[4] = "Go";
    cursor_take(&note, 4);
    uint64_t size = cursor_fixed(&note, 4);
    uint64_t type = cursor_fixed(&note, 4);
    const uint8_t *name = cursor_take(&note, sizeof(owner));
    const char *id = (const char *)cursor_take(&note, size);
    if (note.failed || type != NOTE_BUILD_ID || memcmp(name, owner, sizeof(owner)) != 0)
        return cursor_over(NULL, 0);
    /* The go command joins hashes with slashes. Other builders put a constant: "redacted". */
    return cursor_over(id, memchr(id, '/', size) ? strnlen(id, size) : 0);
}

static bool locate(struct extra_table *table, const struct elf_file *file)
{
    struct go_table *own = table->state;
    if (go_table_locate(own, file))
        return false;
    table->function_count = own->function_count;
    table->names = own->names_span;
    CLEANUP(go_reader_deinit) struct go_reader reader;
    go_reader_init(&reader, own, file->fd);
    struct go_function function;
    for (uint64_t i = 0; !table->code.start && i < own->function_count; i++)
        if (go_reader_function(&reader, i, &function))
            table->code.start = function.start;
    for (uint64_t i = own->function_count; !table->code.end && i > 0; i--)
        if (go_reader_function(&reader, i - 1, &function))
            table->code.end = function.start + function.size;
    return true;
}

static int note_starts(const struct extra_table *table, int fd, struct splits *splits)
{
    CLEANUP(go_reader_deinit) struct go_reader reader;
    go_reader_init(&reader, table->state, fd);
    return go_reader_note_starts(&reader, splits);
}

static int visit_functions(const struct extra_table *table, int fd, struct address_range range,
                           extra_function_visitor *visit, void *context)
{
    CLEANUP(go_reader_deinit) struct go_reader reader;
    go_reader_init(&reader, table->state, fd);
    uint64_t first = go_reader_rank(&reader, range.start);
    uint64_t end = go_reader_rank(&reader, range.end);
    for (uint64_t i = first ? first - 1 : 0; i < end; i++) {
        struct go_function function;
        if (!go_reader_function(&reader, i, &function) || !*function.name)
            continue;
        int status = visit(
            context, &(struct extra_function){function.start, function.size, function.name_offset});
        if (status)
            return status;
    }
    return 0;
}

static int add_rows(const struct extra_table *table, const struct elf_file *file, struct cfi *cfi)
{
    return go_add_rows(cfi, file, table->state);
}

static bool locate_lines(struct extra_table *table, const struct elf_file *file)
{
    return go_lines_locate(table->state, file);
}

static int read_lines(const struct extra_table *table, int fd, uint64_t address,
                      struct extra_lines *lines)
{
    return go_lines_read(table->state, fd, address, lines);
}

const struct extra_format go_format = {
    .language = "go",
    .producer = "Go ",
    .is_in = go_file_is_go,
    .parse_id = parse_id,
    .state_size = sizeof(struct go_table),
    .longest_name = GO_MAX_NAME,
    .locate = locate,
    .note_starts = note_starts,
    .visit_functions = visit_functions,
    .add_rows = add_rows,
    .visit_rows = go_visit_rows,
    .locate_lines = locate_lines,
    .read_lines = read_lines,
};
