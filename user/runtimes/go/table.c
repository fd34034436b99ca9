#include "runtimes/go/table.h"

#include <errno.h>

#include "abi/registers.h"
#include "base/cleanup.h"

#define MAGIC_1_18 0xfffffff0u
#define MAGIC_1_20 0xfffffff1u
#define FLAG_ROOT 1
#define FLAG_SETS_SP 2
#define FLAG_ASSEMBLY 4
#define RECORD_SIZE 128 /* with the lists of tables that follow it */
#define SEARCH_BLOCK (256u << 10)
#define MAX_SEARCH_BLOCKS 32

struct slice {
    uint64_t address;
    uint64_t count;
    uint64_t capacity;
};

/* The start of the runtime's `moduledata`. */
struct module_data {
    uint64_t header;
    struct slice names;
    struct slice units;
    struct slice files;
    struct slice values;
    struct slice functions;
    struct slice index;
    uint64_t buckets;
    uint64_t first_address;
    uint64_t last_address;
    uint64_t text;
    uint64_t bounds[15];
    uint64_t later_words[GO_LATER_WORDS];
};

struct header {
    uint32_t magic;
    uint8_t sizes[4];
    uint64_t function_count;
    uint64_t file_count;
    uint64_t unused;
    uint64_t names;
    uint64_t units;
    uint64_t files;
    uint64_t values;
    uint64_t functions;
};

bool go_file_is_go(const struct elf_file *file)
{
    GElf_Shdr header;
    return elf_file_is_native(file) && elf_find_section(file, ".go.buildinfo", &header);
}

void go_relocate(const struct elf_file *file, struct elf_data *data)
{
    struct elf_span span;
    if (elf_find_span(file, ".rela.dyn", &span))
        elf_find_span(file, ".rela", &span);
    CLEANUP(elf_reader_deinit)
    struct elf_reader reader = elf_reader_over(file->fd, &span, ELF_READER_STREAM);
    Elf64_Rela entry;
    for (uint64_t i = 0; elf_reader_copy(&reader, i * sizeof(entry), &entry, sizeof(entry)); i++) {
        uint64_t at = entry.r_offset - data->address;
        if (ELF64_R_TYPE(entry.r_info) == RS_RELOCATION_RELATIVE && at < data->size &&
            data->size - at >= sizeof(entry.r_addend))
            memcpy(data->bytes + at, &entry.r_addend, sizeof(entry.r_addend));
    }
}

static bool agrees_with_header(const struct elf_file *file, const struct module_data *module,
                               struct header *header)
{
    CLEANUP(elf_data_deinit) struct elf_data bytes = {0};
    if (module->names.address - module->header - sizeof(*header) > 64 ||
        module->names.count != module->names.capacity || module->names.count == 0 ||
        elf_read_loaded(file, module->header, sizeof(*header), &bytes) ||
        bytes.size < sizeof(*header))
        return false;
    memcpy(header, bytes.bytes, sizeof(*header));
    return module->names.address == module->header + header->names &&
           module->values.address == module->header + header->values &&
           module->functions.address == module->header + header->functions &&
           module->index.count == header->function_count + 1;
}

/* The table may have no section of its own, and since Go 1.26 does not say where the code is. */
static bool find_module(const struct elf_file *file, struct module_data *module,
                        struct header *header)
{
    struct elf_span span;
    if (elf_find_span(file, ".go.module", &span) && elf_find_span(file, ".noptrdata", &span))
        return false;
    uint64_t step = roundup(MAX(SEARCH_BLOCK, span.stored / MAX_SEARCH_BLOCKS), 8);
    for (uint64_t from = 0; from < span.stored; from += step) {
        CLEANUP(elf_data_deinit) struct elf_data data = {0};
        if (elf_read_range(file, span.offset + from,
                           MIN(step + sizeof(*module), span.stored - from), &data))
            return false;
        data.address = span.address + from;
        go_relocate(file, &data);
        for (size_t at = 0; at + sizeof(*module) <= data.size; at += 8) {
            memcpy(module, data.bytes + at, sizeof(*module));
            if (agrees_with_header(file, module, header))
                return header->magic == MAGIC_1_18 || header->magic == MAGIC_1_20;
        }
    }
    return false;
}

int go_table_locate(struct go_table *table, const struct elf_file *file)
{
    *table = (struct go_table){0};
    if (!go_file_is_go(file))
        return -ENOENT;
    struct module_data module;
    struct header header;
    if (!find_module(file, &module, &header))
        return -ENOTSUP;
    int status =
        elf_loaded_span(file, module.names.address, module.names.count, &table->names_span);
    if (status)
        return status;
    status = elf_loaded_span(file, module.functions.address, module.functions.count,
                             &table->functions_span);
    elf_loaded_span(file, module.values.address, module.values.count, &table->depths_span);
    table->text = module.text;
    table->function_count = MIN(header.function_count, table->functions_span.size / 8);
    table->has_start_lines = header.magic == MAGIC_1_20;
    table->depths_address = module.values.address;
    table->depths_size = module.values.count;
    table->units_address = module.units.address;
    table->units_size = module.units.count * sizeof(uint32_t);
    table->files_address = module.files.address;
    table->files_size = module.files.count;
    memcpy(table->later_words, module.later_words, sizeof(table->later_words));
    return status;
}

/* A function's entry in the index. */
struct entry {
    uint32_t start;
    uint32_t record;
    uint32_t end;
};

/* Fills in all but the name. */
static bool parse_record(const struct go_table *table, const struct entry *entry,
                         struct cursor record, struct go_function *function)
{
    bool agrees = cursor_fixed(&record, 4) == entry->start;
    uint32_t name_offset = (uint32_t)cursor_fixed(&record, 4);
    cursor_take(&record, 8);
    uint32_t depths = (uint32_t)cursor_fixed(&record, 4);
    struct cursor rest = record;
    cursor_take(&record, table->has_start_lines ? 21 : 17);
    uint8_t flags = cursor_byte(&record);
    *function = (struct go_function){.start = table->text + entry->start,
                                     .size = entry->end - entry->start,
                                     .name = "",
                                     .name_offset = name_offset,
                                     .depths = depths,
                                     .is_root = flags & FLAG_ROOT,
                                     .sets_sp = flags & FLAG_SETS_SP,
                                     .is_assembly = flags & FLAG_ASSEMBLY,
                                     .rest = rest};
    return agrees && entry->start < entry->end && !record.failed &&
           name_offset <= table->names_span.size;
}

static struct entry parse_entry(struct cursor in)
{
    struct entry entry = {0};
    if (cursor_left(&in) >= sizeof(entry))
        memcpy(&entry, in.at, sizeof(entry));
    return entry;
}

void go_reader_init(struct go_reader *reader, const struct go_table *table, int fd)
{
    reader->table = table;
    reader->index = elf_reader_over(fd, &table->functions_span, 4096);
    reader->records = elf_reader_over(fd, &table->functions_span, 4096);
    reader->names = elf_reader_over(fd, &table->names_span, 4096);
    reader->depths = elf_reader_over(fd, &table->depths_span, 4096);
}

void go_reader_deinit(struct go_reader *reader)
{
    elf_reader_deinit(&reader->index);
    elf_reader_deinit(&reader->records);
    elf_reader_deinit(&reader->names);
    elf_reader_deinit(&reader->depths);
}

static struct entry read_entry(struct go_reader *reader, uint64_t index)
{
    return parse_entry(elf_reader_at(&reader->index, index * 8, sizeof(struct entry)));
}

uint64_t go_reader_rank(struct go_reader *reader, uint64_t address)
{
    uint64_t low = 0;
    for (uint64_t high = reader->table->function_count; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        if (reader->table->text + read_entry(reader, middle).start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool go_reader_function(struct go_reader *reader, uint64_t index, struct go_function *function)
{
    struct entry entry = read_entry(reader, index);
    if (!parse_record(reader->table, &entry,
                      elf_reader_at(&reader->records, entry.record, RECORD_SIZE), function))
        return false;
    struct cursor name = elf_reader_text(&reader->names, function->name_offset, GO_MAX_NAME);
    memcpy(reader->name, name.at, cursor_left(&name));
    reader->name[cursor_left(&name)] = 0;
    function->name = reader->name;
    return true;
}

int go_reader_note_starts(struct go_reader *reader, struct splits *splits)
{
    for (uint64_t i = 0; i < reader->table->function_count; i += SPLITS_STEP)
        if (splits_note_step(splits, reader->table->text + read_entry(reader, i).start))
            return -ENOMEM;
    return 0;
}

bool go_depth_next(struct go_depth *run)
{
    uint32_t change = (uint32_t)cursor_uleb(&run->in);
    run->depth += change & 1 ? -(int64_t)(change >> 1) - 1 : change >> 1;
    run->size = change ? (uint64_t)(uint32_t)cursor_uleb(&run->in) * RS_INSTRUCTION_UNIT : 0;
    return run->size && run->depth >= 0 && !run->in.failed;
}
