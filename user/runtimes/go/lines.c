#include "runtimes/go/lines.h"

#include <errno.h>

#include "abi/registers.h"
#include "base/cleanup.h"
#include "base/map.h"
#include "base/trim.h"

/* The runtime's PCDATA_InlTreeIndex and FUNCDATA_InlTree. */
#define INLINE_INDEX_SLOT 2
#define INLINE_TREE_SLOT 3
#define ABSENT UINT32_MAX
#define TREES_TO_TRY 16
/* The runtime's own functions are among these first ones of any program. */
#define FIRST_FUNCTIONS 8192
/* Of one function. The largest that generators write have a tenth of each. */
#define MAX_RUNS (1u << 19)
#define MAX_CALLS (1u << 17)
#define MAX_TEXTS (4u << 20)
#define MAX_RUN_SIZE 10 /* two numbers of 32 bits */

/* What the runtime's `_func` says of source code. */
struct record {
    struct go_function function;
    /* These three are offsets, or 0, of tables that give a number for each address. */
    uint32_t files;
    uint32_t lines;
    uint32_t calls;
    uint32_t unit; /* where the files of its package start among the units */
    uint32_t tree; /* an offset among the trees, or ABSENT */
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

/* Goes through one table that gives a number for each address. */
struct values {
    struct elf_reader reader;
    uint64_t next; /* where its next run is; 0 after the last */
    uint64_t end;  /* of the code that has `value` */
    int32_t value; /* negative for none */
};

struct reading {
    struct go_reader reader;
    struct elf_reader units;
    struct elf_reader files;
    struct elf_reader trees;
    struct map kept; /* offsets in the result's texts, by a name's offset or a file's number */
    struct extra_lines *lines;
};

static void reading_init(struct reading *reading, const struct go_table *table, int fd)
{
    *reading = (struct reading){.units = elf_reader_over(fd, &table->units_span, ELF_READER_PROBE),
                                .files = elf_reader_over(fd, &table->files_span, ELF_READER_PROBE),
                                .trees = elf_reader_over(fd, &table->trees_span, ELF_READER_PROBE)};
    go_reader_init(&reading->reader, table, fd);
}

static void reading_deinit(struct reading *reading)
{
    go_reader_deinit(&reading->reader);
    elf_reader_deinit(&reading->units);
    elf_reader_deinit(&reading->files);
    elf_reader_deinit(&reading->trees);
    map_deinit(&reading->kept);
}

static uint32_t word_at(struct cursor words, uint64_t index, uint32_t otherwise)
{
    cursor_take(&words, index * 4);
    uint32_t word = (uint32_t)cursor_fixed(&words, 4);
    return words.failed ? otherwise : word;
}

static bool read_record(struct go_reader *reader, uint64_t index, struct record *record)
{
    if (!go_reader_function(reader, index, &record->function))
        return false;
    struct cursor in = record->function.rest;
    record->files = (uint32_t)cursor_fixed(&in, 4);
    record->lines = (uint32_t)cursor_fixed(&in, 4);
    uint64_t table_count = cursor_fixed(&in, 4);
    record->unit = (uint32_t)cursor_fixed(&in, 4);
    record->start_line = reader->table->has_start_lines ? (uint32_t)cursor_fixed(&in, 4) : 0;
    record->kind = cursor_byte(&in);
    cursor_take(&in, 2);
    uint64_t data_count = cursor_byte(&in);
    record->calls = word_at(cursor_split(&in, table_count * 4), INLINE_INDEX_SLOT, 0);
    record->tree = word_at(cursor_split(&in, data_count * 4), INLINE_TREE_SLOT, ABSENT);
    return !in.failed;
}

static bool read_call(struct reading *reading, const struct record *record, uint64_t index,
                      struct call *call)
{
    const struct go_table *table = reading->reader.table;
    bool is_new = table->has_start_lines;
    uint64_t size = is_new ? 16 : 20;
    struct cursor in = elf_reader_at(&reading->trees, record->tree + index * size, size);
    cursor_take(&in, is_new ? 0 : 2);
    call->kind = cursor_byte(&in);
    cursor_take(&in, is_new ? 3 : 9);
    call->name = (uint32_t)cursor_fixed(&in, 4);
    call->site = (uint32_t)cursor_fixed(&in, 4);
    call->start_line = is_new ? (uint32_t)cursor_fixed(&in, 4) : 0;
    char before = 0; /* a name starts where another has ended */
    if (call->name)
        elf_reader_copy(&reading->reader.names, call->name - 1, &before, 1);
    return record->tree != ABSENT && !in.failed && call->name < table->names_span.size && !before &&
           call->site < record->function.size;
}

static bool trees_make_sense(const struct go_table *table, int fd)
{
    CLEANUP(reading_deinit) struct reading reading;
    reading_init(&reading, table, fd);
    size_t tried = 0;
    bool are_zeroes = true;
    for (uint64_t i = 0; i < MIN(table->function_count, FIRST_FUNCTIONS) && tried < TREES_TO_TRY;
         i++) {
        struct record record;
        struct call call;
        if (!read_record(&reading.reader, i, &record) || record.tree == ABSENT)
            continue;
        if (!read_call(&reading, &record, 0, &call))
            return false;
        tried++;
        are_zeroes &= call.name == 0;
    }
    return tried == 0 || !are_zeroes;
}

/* Releases renumber the kinds. That of wrappers stays the last, and the runtime has some. */
static uint8_t last_kind(const struct go_table *table, int fd)
{
    CLEANUP(go_reader_deinit) struct go_reader reader;
    go_reader_init(&reader, table, fd);
    uint8_t last = 1;
    struct record record;
    for (uint64_t i = 0; i < MIN(table->function_count, FIRST_FUNCTIONS); i++)
        if (read_record(&reader, i, &record))
            last = MAX(last, record.kind);
    return last;
}

bool go_lines_locate(struct go_table *table, const struct elf_file *file)
{
    if (elf_loaded_span(file, table->units_address, table->units_size, &table->units_span) ||
        elf_loaded_span(file, table->files_address, table->files_size, &table->files_span))
        return false;
    table->wrapper_kind = last_kind(table, file->fd);
    /* Releases move `gofunc` within `moduledata`, and do not change the table's magic number. */
    for (size_t i = 0; i < COUNT_OF(table->later_words); i++) {
        elf_loaded_span(file, table->later_words[i], ABSENT, &table->trees_span);
        if (trees_make_sense(table, file->fd))
            return true;
    }
    return false;
}

static struct values values_over(const struct go_reader *reader, uint32_t table)
{
    return (struct values){
        elf_reader_over(reader->depths.fd, &reader->table->depths_span, ELF_READER_PROBE), table, 0,
        -1};
}

static void values_deinit(struct values *values)
{
    elf_reader_deinit(&values->reader);
}

/* Goes on to the next run, if the one in hand ends at this offset. */
static void values_pass(struct values *values, uint64_t offset)
{
    if (values->end > offset)
        return;
    struct cursor in = elf_reader_at(&values->reader, values->next, MAX_RUN_SIZE);
    size_t left = cursor_left(&in);
    uint32_t change = (uint32_t)cursor_uleb(&in);
    uint64_t size = (uint64_t)(uint32_t)cursor_uleb(&in) * RS_INSTRUCTION_UNIT;
    if (!values->next || in.failed || (change == 0 && values->end)) {
        values->end = UINT64_MAX;
        values->value = -1;
        return;
    }
    values->next += left - cursor_left(&in);
    values->end += size;
    values->value =
        (int32_t)((uint32_t)values->value + (change & 1 ? ~(change >> 1) : change >> 1));
}

/* The first text is "", which stands for any that there is no room for. */
static uint32_t keep_text(struct reading *reading, uint64_t key, struct cursor text)
{
    struct buffer *texts = &reading->lines->texts;
    uint32_t offset = (uint32_t)texts->size;
    if (offset > MAX_TEXTS)
        return 0;
    buffer_put(texts, text.at, cursor_left(&text));
    buffer_put_fixed(texts, 0, 1);
    (void)map_put(&reading->kept, key, offset);
    return offset;
}

static uint32_t keep_name(struct reading *reading, uint32_t name)
{
    uint32_t known = (uint32_t)map_get(&reading->kept, name);
    if (known)
        return known;
    return keep_text(reading, name, elf_reader_text(&reading->reader.names, name, GO_MAX_NAME));
}

static uint32_t keep_file(struct reading *reading, const struct record *record, int32_t number)
{
    uint64_t key = ~(uint64_t)number;
    uint32_t known = number < 0 ? 0 : (uint32_t)map_get(&reading->kept, key);
    if (known || number < 0)
        return known;
    uint32_t file = ABSENT;
    elf_reader_copy(&reading->units, (record->unit + (uint64_t)number) * 4, &file, sizeof(file));
    return keep_text(reading, key, elf_reader_text(&reading->files, file, GO_MAX_NAME));
}

/* Merges the function's three tables. Returns how many inlined calls they refer to, or -ENOMEM. */
static int64_t add_runs(struct reading *reading, const struct record *record)
{
    struct extra_lines *result = reading->lines;
    CLEANUP(values_deinit) struct values files = values_over(&reading->reader, record->files);
    CLEANUP(values_deinit) struct values lines = values_over(&reading->reader, record->lines);
    CLEANUP(values_deinit) struct values calls = values_over(&reading->reader, record->calls);
    uint32_t call_count = 0;
    uint64_t offset = 0;
    while (offset < record->function.size && result->runs.count < MAX_RUNS) {
        values_pass(&files, offset);
        values_pass(&lines, offset);
        values_pass(&calls, offset);
        /* Go's own linker lists C functions too, with no lines. */
        if (lines.value < 0)
            break;
        uint32_t call = calls.value < 0 ? 0 : (uint32_t)calls.value + 1;
        struct extra_run run = {(uint32_t)offset, keep_file(reading, record, files.value),
                                (uint32_t)lines.value, call};
        if (array_push(&result->runs, run))
            return -ENOMEM;
        call_count = MAX(call_count, call);
        offset = MIN(MIN(files.end, lines.end), calls.end);
    }
    result->size = MIN(offset, record->function.size);
    return MIN(call_count, MAX_CALLS);
}

static int add_call(struct reading *reading, struct call call)
{
    struct extra_call kept = {keep_name(reading, call.name), call.start_line, call.site,
                              call.kind == reading->reader.table->wrapper_kind};
    return array_push(&reading->lines->calls, kept);
}

int go_lines_read(const struct go_table *table, int fd, uint64_t address, struct extra_lines *lines)
{
    CLEANUP(reading_deinit) struct reading reading;
    reading_init(&reading, table, fd);
    reading.lines = lines;
    uint64_t rank = go_reader_rank(&reading.reader, address);
    struct record record;
    if (!rank || !read_record(&reading.reader, rank - 1, &record) ||
        address - record.function.start >= record.function.size)
        return 0;
    lines->start = record.function.start;
    buffer_put_fixed(&lines->texts, 0, 1);
    int64_t count = add_runs(&reading, &record);
    struct call call = {record.function.name_offset, 0, record.start_line, record.kind};
    if (count < 0 || add_call(&reading, call))
        return -ENOMEM;
    for (int64_t i = 0; i < count && read_call(&reading, &record, (uint64_t)i, &call); i++)
        if (add_call(&reading, call))
            return -ENOMEM;
    array_trim(&lines->runs);
    array_trim(&lines->calls);
    buffer_trim(&lines->texts);
    return lines->texts.failed ? -ENOMEM : 0;
}
