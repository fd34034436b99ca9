#include "elf/go_table.h"

#include <errno.h>

#include "abi/registers.h"
#include "base/cleanup.h"

#define MAGIC_1_18 0xfffffff0u
#define MAGIC_1_20 0xfffffff1u
#define FLAG_ROOT 1
#define FLAG_SETS_SP 2
#define FLAG_ASSEMBLY 4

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

/* Some linkers leave the pointers of position-independent code as zeros in the file. */
static void relocate(const struct elf_file *file, struct elf_data *data)
{
    CLEANUP(elf_data_deinit) struct elf_data relocations = {0};
    if (elf_read_section(file, ".rela.dyn", &relocations))
        elf_read_section(file, ".rela", &relocations);
    const Elf64_Rela *all = (const void *)relocations.bytes;
    for (size_t i = 0; i < relocations.size / sizeof(*all); i++) {
        uint64_t at = all[i].r_offset - data->address;
        if (ELF64_R_TYPE(all[i].r_info) == RS_RELOCATION_RELATIVE && at < data->size &&
            data->size - at >= sizeof(all[i].r_addend))
            memcpy(data->bytes + at, &all[i].r_addend, sizeof(all[i].r_addend));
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
    CLEANUP(elf_data_deinit) struct elf_data data = {0};
    if (elf_read_section(file, ".go.module", &data) && elf_read_section(file, ".noptrdata", &data))
        return false;
    relocate(file, &data);
    for (size_t at = 0; at + sizeof(*module) <= data.size; at += 8) {
        memcpy(module, data.bytes + at, sizeof(*module));
        if (agrees_with_header(file, module, header))
            return header->magic == MAGIC_1_18 || header->magic == MAGIC_1_20;
    }
    return false;
}

bool go_table_is_known(const struct elf_file *file)
{
    struct module_data module;
    struct header header;
    return find_module(file, &module, &header);
}

int go_table_init(struct go_table *table, const struct elf_file *file)
{
    *table = (struct go_table){0};
    if (!go_file_is_go(file))
        return -ENOENT;
    struct module_data module;
    struct header header;
    if (!find_module(file, &module, &header))
        return -ENOTSUP;
    int status = elf_read_loaded(file, module.names.address, module.names.count, &table->names);
    status = status ? status
                    : elf_read_loaded(file, module.functions.address, module.functions.count,
                                      &table->functions);
    /* So every name has an end, and none need be searched for it. */
    if (table->names.size)
        table->names.bytes[table->names.size - 1] = 0;
    table->text = module.text;
    table->function_count = MIN(header.function_count, table->functions.size / 8);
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

void go_table_deinit(struct go_table *table)
{
    elf_data_deinit(&table->names);
    elf_data_deinit(&table->functions);
}

bool go_table_function(const struct go_table *table, uint64_t index, struct go_function *function)
{
    struct cursor entry = elf_data_from(&table->functions, index * 8);
    uint64_t start = cursor_fixed(&entry, 4);
    struct cursor record = elf_data_from(&table->functions, cursor_fixed(&entry, 4));
    uint64_t end = cursor_fixed(&entry, 4);
    bool agrees = cursor_fixed(&record, 4) == start;
    struct cursor name = elf_data_from(&table->names, cursor_fixed(&record, 4));
    cursor_take(&record, 8);
    uint32_t depths = (uint32_t)cursor_fixed(&record, 4);
    struct cursor rest = record;
    cursor_take(&record, table->has_start_lines ? 21 : 17);
    uint8_t flags = cursor_byte(&record);
    *function = (struct go_function){.start = table->text + start,
                                     .size = end - start,
                                     .name = cursor_left(&name) ? (const char *)name.at : "",
                                     .depths = depths,
                                     .is_root = flags & FLAG_ROOT,
                                     .sets_sp = flags & FLAG_SETS_SP,
                                     .is_assembly = flags & FLAG_ASSEMBLY,
                                     .rest = rest};
    return agrees && start < end && !entry.failed && !record.failed && !name.failed;
}

bool go_depth_next(struct go_depth *run)
{
    uint32_t change = (uint32_t)cursor_uleb(&run->in);
    run->depth += change & 1 ? -(int64_t)(change >> 1) - 1 : change >> 1;
    run->size = change ? (uint64_t)(uint32_t)cursor_uleb(&run->in) * RS_INSTRUCTION_UNIT : 0;
    return run->size && run->depth >= 0 && !run->in.failed;
}
