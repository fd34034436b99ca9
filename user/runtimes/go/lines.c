#include "runtimes/go/lines.h"

#include <errno.h>

#include "abi/registers.h"
#include "base/cleanup.h"

/* The runtime's PCDATA_InlTreeIndex and FUNCDATA_InlTree. */
#define INLINE_INDEX_SLOT 2
#define INLINE_TREE_SLOT 3
#define ABSENT UINT32_MAX
#define TREES_TO_TRY 16

/* What the runtime's `_func` says of source code. */
struct record {
    struct go_function function;
    /* These three are offsets in `values`, or 0, of tables that give a number for each address. */
    uint32_t files;
    uint32_t lines;
    uint32_t calls;
    uint32_t unit; /* where the files of its package start in `units` */
    uint32_t tree; /* from `data_base`, or ABSENT */
    uint32_t start_line;
    uint8_t kind;
};

/* The runtime's `inlinedCall`. */
struct call {
    uint32_t name;
    uint32_t site; /* the offset of an instruction that has the position of the call */
    uint32_t start_line;
    uint8_t kind;
};

static uint32_t word_at(struct cursor words, uint64_t index, uint32_t otherwise)
{
    cursor_take(&words, index * 4);
    uint32_t word = (uint32_t)cursor_fixed(&words, 4);
    return words.failed ? otherwise : word;
}

static bool read_record(const struct go_table *table, uint64_t index, struct record *record)
{
    if (!go_table_function(table, index, &record->function))
        return false;
    struct cursor in = record->function.rest;
    record->files = (uint32_t)cursor_fixed(&in, 4);
    record->lines = (uint32_t)cursor_fixed(&in, 4);
    uint64_t table_count = cursor_fixed(&in, 4);
    record->unit = (uint32_t)cursor_fixed(&in, 4);
    record->start_line = table->has_start_lines ? (uint32_t)cursor_fixed(&in, 4) : 0;
    record->kind = cursor_byte(&in);
    cursor_take(&in, 2);
    uint64_t data_count = cursor_byte(&in);
    record->calls = word_at(cursor_split(&in, table_count * 4), INLINE_INDEX_SLOT, 0);
    record->tree = word_at(cursor_split(&in, data_count * 4), INLINE_TREE_SLOT, ABSENT);
    return !in.failed;
}

/* The number that a table has for an offset in its function; negative if it has none. */
static int32_t value_at(const struct go_lines *lines, uint32_t table, uint64_t offset)
{
    struct cursor in = elf_data_from(&lines->values, table);
    uint32_t value = UINT32_MAX;
    for (uint64_t end = 0; table;) {
        uint32_t change = (uint32_t)cursor_uleb(&in);
        uint64_t size = (uint64_t)(uint32_t)cursor_uleb(&in) * RS_INSTRUCTION_UNIT;
        if (in.failed || (change == 0 && end))
            break;
        value += change & 1 ? ~(change >> 1) : change >> 1;
        end += size;
        if (offset < end)
            return (int32_t)value;
    }
    return -1;
}

static const char *text_at(const struct elf_data *texts, uint32_t offset)
{
    return offset < texts->size ? (const char *)texts->bytes + offset : "";
}

static bool read_call(const struct go_lines *lines, const struct record *record, int32_t index,
                      struct call *call)
{
    bool is_new = lines->table.has_start_lines;
    uint64_t size = is_new ? 16 : 20;
    CLEANUP(elf_data_deinit) struct elf_data bytes = {0};
    if (record->tree == ABSENT ||
        elf_read_loaded(lines->file, lines->data_base + record->tree + (uint64_t)index * size, size,
                        &bytes))
        return false;
    struct cursor in = elf_data_from(&bytes, is_new ? 0 : 2);
    call->kind = cursor_byte(&in);
    cursor_take(&in, is_new ? 3 : 9);
    call->name = (uint32_t)cursor_fixed(&in, 4);
    call->site = (uint32_t)cursor_fixed(&in, 4);
    call->start_line = is_new ? (uint32_t)cursor_fixed(&in, 4) : 0;
    const struct elf_data *names = &lines->table.names;
    /* A tree lists each call after the one that it is inlined into. */
    return !in.failed && call->name < names->size &&
           (!call->name || !names->bytes[call->name - 1]) && call->site < record->function.size &&
           value_at(lines, record->calls, call->site) < index;
}

static bool trees_make_sense(const struct go_lines *lines)
{
    size_t tried = 0;
    bool are_zeroes = true;
    for (uint64_t i = 0; i < lines->table.function_count && tried < TREES_TO_TRY; i++) {
        struct record record;
        struct call call;
        if (!read_record(&lines->table, i, &record) || record.tree == ABSENT)
            continue;
        if (!read_call(lines, &record, 0, &call))
            return false;
        tried++;
        are_zeroes &= call.name == 0;
    }
    return tried == 0 || !are_zeroes;
}

/* Releases move `gofunc` within `moduledata`, and do not change the table's magic number. */
static bool find_data_base(struct go_lines *lines)
{
    for (size_t i = 0; i < COUNT_OF(lines->table.later_words); i++) {
        lines->data_base = lines->table.later_words[i];
        if (trees_make_sense(lines))
            return true;
    }
    return false;
}

/* Releases renumber the kinds too. That of wrappers stays the last, and the runtime has some. */
static uint8_t last_kind(const struct go_table *table)
{
    uint8_t last = 1;
    struct record record;
    for (uint64_t i = 0; i < table->function_count; i++)
        if (read_record(table, i, &record))
            last = MAX(last, record.kind);
    return last;
}

int go_lines_init(struct go_lines *lines, const struct elf_file *file)
{
    *lines = (struct go_lines){.file = file};
    const struct go_table *table = &lines->table;
    int status = go_table_init(&lines->table, file);
    if (status)
        return status;
    if (elf_read_loaded(file, table->units_address, table->units_size, &lines->units) ||
        elf_read_loaded(file, table->files_address, table->files_size, &lines->files) ||
        elf_read_loaded(file, table->depths_address, table->depths_size, &lines->values))
        return -EBADMSG;
    if (lines->files.size)
        lines->files.bytes[lines->files.size - 1] = 0;
    lines->wrapper_kind = last_kind(table);
    return find_data_base(lines) ? 0 : -ENOTSUP;
}

void go_lines_deinit(struct go_lines *lines)
{
    go_table_deinit(&lines->table);
    elf_data_deinit(&lines->units);
    elf_data_deinit(&lines->files);
    elf_data_deinit(&lines->values);
}

static bool find_record(const struct go_table *table, uint64_t address, struct record *record)
{
    struct cursor index = elf_data_from(&table->functions, 0);
    uint64_t low = 0;
    for (uint64_t high = table->function_count; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        if (table->text + word_at(index, middle * 2, 0) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low && read_record(table, low - 1, record) &&
           address - record->function.start < record->function.size;
}

static const char *file_at(const struct go_lines *lines, const struct record *record,
                           uint64_t offset)
{
    int32_t number = value_at(lines, record->files, offset);
    if (number < 0)
        return "";
    struct cursor units = elf_data_from(&lines->units, 0);
    return text_at(&lines->files, word_at(units, record->unit + (uint64_t)number, ABSENT));
}

size_t go_lines_find(const struct go_lines *lines, uint64_t address, struct extra_scope *scopes)
{
    struct record record;
    if (!find_record(&lines->table, address, &record))
        return 0;
    uint64_t offset = address - record.function.start;
    for (size_t count = 0; count < EXTRA_MAX_SCOPES;) {
        /* Go's own linker lists C functions too, with no lines. */
        int32_t line = value_at(lines, record.lines, offset);
        if (line < 0)
            return 0;
        struct extra_scope *scope = &scopes[count++];
        *scope = (struct extra_scope){.name = record.function.name,
                                      .file = file_at(lines, &record, offset),
                                      .line = (uint32_t)line,
                                      .start_line = record.start_line,
                                      .is_wrapper = record.kind == lines->wrapper_kind};
        int32_t index = value_at(lines, record.calls, offset);
        if (index < 0)
            return count;
        struct call call;
        if (!read_call(lines, &record, index, &call))
            return 0;
        scope->name = text_at(&lines->table.names, call.name);
        scope->start_line = call.start_line;
        scope->is_wrapper = call.kind == lines->wrapper_kind;
        offset = call.site;
    }
    return 0;
}
