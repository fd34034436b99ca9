#include "symbols/elf_symbols.h"

#include <errno.h>

#include "abi/registers.h"
#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/map.h"
#include "elf/go_table.h"
#include "elf/plt.h"

static int add_name(struct symbol_table *table, uint64_t start, uint64_t size, unsigned flags,
                    const char *name)
{
    /* Cuts off @VERSION. */
    return name ? symbol_table_add(table, start, size, flags, name, strcspn(name, "@")) : 0;
}

/* Arm's assemblers mark where code and data begin with $x and $d, perhaps with a suffix. */
static bool is_mapping_symbol(const struct elf_file *file, const char *name)
{
    return file->header.e_machine == EM_AARCH64 && name && name[0] == '$' &&
           (name[1] == 'x' || name[1] == 'd') && (!name[2] || name[2] == '.');
}

static int add_symbol(struct symbol_table *table, const struct elf_file *file,
                      const GElf_Sym *symbol, const char *name)
{
    unsigned type = GELF_ST_TYPE(symbol->st_info);
    unsigned flags = GELF_ST_BIND(symbol->st_info) == STB_LOCAL ? 0 : SYMBOL_GLOBAL;
    bool function = type == STT_FUNC || type == STT_GNU_IFUNC;
    if (symbol->st_shndx == SHN_UNDEF || (!function && type != STT_NOTYPE) ||
        is_mapping_symbol(file, name))
        return 0;
    if (function && symbol->st_size)
        return add_name(table, symbol->st_value, symbol->st_size, flags, name);

    /* Assembly often gives neither type nor size. Such a label counts if it is in code. */
    GElf_Shdr section;
    if (!gelf_getshdr(elf_getscn(file->elf, symbol->st_shndx), &section) ||
        !(section.sh_flags & SHF_EXECINSTR) ||
        symbol->st_value - section.sh_addr >= section.sh_size)
        return 0;
    if (symbol->st_size)
        return add_name(table, symbol->st_value, symbol->st_size, flags, name);
    return add_name(table, symbol->st_value, section.sh_addr + section.sh_size - symbol->st_value,
                    flags | SYMBOL_UNSIZED, name);
}

/* Returns -ENOENT if the file has no such table. */
static int add_section(struct symbol_table *table, const struct elf_file *file, const char *name)
{
    GElf_Shdr header;
    Elf_Data *data = elf_getdata(elf_find_section(file, name, &header), NULL);
    if (!data)
        return -ENOENT;
    int status = 0;
    GElf_Sym symbol;
    for (int i = 1; status == 0 && gelf_getsym(data, i, &symbol); i++) {
        /* `strip -x` keeps hidden symbols, which also look local, but drops those of file scope. */
        table->has_locals |= symbol.st_info == GELF_ST_INFO(STB_LOCAL, STT_FILE) && symbol.st_name;
        status =
            add_symbol(table, file, &symbol, elf_strptr(file->elf, header.sh_link, symbol.st_name));
    }
    return status;
}

/* Takes over the descriptor, which may be an error instead. */
static int add_other_file(struct symbol_table *table, int descriptor)
{
    AUTO_CLOSE int fd = descriptor;
    CLEANUP(elf_file_close) struct elf_file file = {0};
    return fd < 0 || elf_file_open(&file, fd) ? -ENOENT : add_section(table, &file, ".symtab");
}

/*
 * For a file without section headers. Linkers put the strings, or another table, after the symbols.
 */
static int add_dynamic_segment(struct symbol_table *table, const struct elf_file *file)
{
    GElf_Phdr segment;
    CLEANUP(elf_data_deinit) struct elf_data dynamic = {0};
    if (!elf_file_is_native(file) || !elf_find_segment(file, PT_DYNAMIC, &segment) ||
        elf_read_range(file, segment.p_offset, segment.p_filesz, &dynamic))
        return 0;
    const Elf64_Dyn *entries = (const void *)dynamic.bytes;
    size_t count = dynamic.size / sizeof(*entries);
    uint64_t value[DT_STRSZ + 1] = {0};
    for (size_t i = 0; i < count; i++)
        if (entries[i].d_tag > 0 && entries[i].d_tag <= DT_STRSZ)
            value[entries[i].d_tag] = entries[i].d_un.d_val;
    uint64_t size = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        int64_t tag = entries[i].d_tag;
        bool is_table =
            tag == DT_STRTAB || tag == DT_HASH || tag == DT_GNU_HASH || tag == DT_VERSYM;
        if (is_table && entries[i].d_un.d_ptr > value[DT_SYMTAB])
            size = MIN(size, entries[i].d_un.d_ptr - value[DT_SYMTAB]);
    }

    CLEANUP(elf_data_deinit) struct elf_data symbols = {0};
    CLEANUP(elf_data_deinit) struct elf_data strings = {0};
    if (size == UINT64_MAX || elf_read_loaded(file, value[DT_SYMTAB], size, &symbols) ||
        elf_read_loaded(file, value[DT_STRTAB], value[DT_STRSZ], &strings))
        return 0;
    int status = 0;
    for (size_t i = 0; status == 0 && i < symbols.size / sizeof(GElf_Sym); i++) {
        const GElf_Sym *symbol = (const GElf_Sym *)symbols.bytes + i;
        struct cursor name = cursor_over(strings.bytes, strings.size);
        cursor_take(&name, symbol->st_name);
        status = add_symbol(table, file, symbol, cursor_string(&name));
    }
    return status;
}

/* A stub has the name of whatever the dynamic linker puts in the slot that it jumps through. */
static int add_stubs_of(struct symbol_table *stubs, const struct symbol_table *named,
                        const struct elf_file *file, const char *relocations,
                        const struct map *by_slot)
{
    GElf_Shdr header;
    GElf_Shdr symbols_header = {0};
    Elf_Data *data = elf_getdata(elf_find_section(file, relocations, &header), NULL);
    Elf_Data *symbols = elf_getdata(elf_find_section(file, ".dynsym", &symbols_header), NULL);
    int status = 0;
    GElf_Rela relocation;
    for (int i = 0; status == 0 && gelf_getrela(data, i, &relocation); i++) {
        const struct plt_piece *piece = map_get_pointer(by_slot, relocation.r_offset);
        if (!piece)
            continue;
        const char *name = NULL;
        GElf_Sym symbol;
        if (GELF_R_TYPE(relocation.r_info) == RS_RELOCATION_IRELATIVE) {
            const struct symbol *resolver = symbol_table_find(named, (uint64_t)relocation.r_addend);
            name = resolver && resolver->start == (uint64_t)relocation.r_addend
                       ? symbol_name(named, resolver)
                       : NULL;
        } else if (gelf_getsym(symbols, (int)GELF_R_SYM(relocation.r_info), &symbol)) {
            name = elf_strptr(file->elf, symbols_header.sh_link, symbol.st_name);
        }
        status = add_name(stubs, piece->stub, piece->end - piece->stub, SYMBOL_PLT | SYMBOL_GLOBAL,
                          name);
    }
    return status;
}

/* The table must be sorted. */
static int add_stubs(struct symbol_table *table, const struct elf_file *file)
{
    CLEANUP(plt_deinit) struct plt plt = {0};
    CLEANUP(map_deinit) struct map by_slot = {0};
    CLEANUP(symbol_table_deinit) struct symbol_table stubs = {0};
    int status = plt_init(&plt, file);
    array_for_each(piece, &plt.pieces)
        if (status == 0 && piece->slot)
            status = map_put_pointer(&by_slot, piece->slot, piece);
    status = status ? status : add_stubs_of(&stubs, table, file, ".rela.plt", &by_slot);
    if (status == 0 && stubs.symbols.count < by_slot.count)
        status = add_stubs_of(&stubs, table, file, ".rela.dyn", &by_slot);
    array_for_each(stub, &stubs.symbols)
        if (status == 0)
            status =
                add_name(table, stub->start, stub->size, stub->flags, symbol_name(&stubs, stub));
    return status;
}

/* The ABI makes each of these sections one function, which has no size and no unwind data. */
static int add_start_sections(struct symbol_table *table, const struct elf_file *file)
{
    static const char *const names[][2] = {{".init", "_init"}, {".fini", "_fini"}};
    int status = 0;
    for (size_t i = 0; status == 0 && i < COUNT_OF(names); i++) {
        GElf_Shdr header;
        if (elf_find_section(file, names[i][0], &header))
            status = add_name(table, header.sh_addr, header.sh_size, 0, names[i][1]);
    }
    return status;
}

static int add_go_functions(struct symbol_table *table, const struct elf_file *file)
{
    CLEANUP(go_table_deinit) struct go_table go = {0};
    if (go_table_init(&go, file))
        return 0;
    int status = 0;
    for (uint64_t i = 0; status == 0 && i < go.function_count; i++) {
        struct go_function function;
        if (!go_table_function(&go, i, &function))
            continue;
        table->go_start = table->go_end ? table->go_start : function.start;
        table->go_end = function.start + function.size;
        status = symbol_table_add(table, function.start, function.size, SYMBOL_GLOBAL,
                                  function.name, strnlen(function.name, GO_MAX_NAME));
    }
    return status;
}

static int add_named(struct symbol_table *table, const struct elf_file *file,
                     const struct elf_origin *origin)
{
    int status = add_section(table, file, ".symtab");
    if (status != -ENOMEM && !table->has_locals)
        status = add_other_file(table, elf_open_debug_file(file, origin));
    if (status == -ENOENT) {
        status = add_other_file(table, elf_open_mini_debug_info(file));
        /* It is always a selection, which leaves the exported names to .dynsym. */
        table->has_locals = false;
    }
    if (status != -ENOMEM && !table->has_locals)
        status = add_section(table, file, ".dynsym");
    if (status == -ENOENT)
        status = add_dynamic_segment(table, file);
    status = status ? status : add_go_functions(table, file);
    return status ? status : add_start_sections(table, file);
}

int elf_symbols_load(struct symbol_table *table, const struct elf_origin *origin)
{
    CLEANUP(elf_file_close) struct elf_file file = {0};
    int status = elf_file_open(&file, origin->fd);
    if (status)
        return status;
    status = add_named(table, &file, origin);
    symbol_table_sort(table);
    status = status ? status : add_stubs(table, &file);
    symbol_table_sort(table);
    return status;
}
