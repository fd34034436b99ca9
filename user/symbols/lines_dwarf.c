#include "symbols/lines_dwarf.h"

#include <dwarf.h>
#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "symbols/lines_split.h"

/* Bounds for what a hostile file could make deep. */
#define MAX_NESTING 256
#define COMPRESSED_WITH_ZSTD 2
/* DW_AT_GNU_discriminator, which elfutils does not name. */
#define AT_GNU_DISCRIMINATOR 0x2136

static bool uses_zstd(const struct elf_file *file)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        GElf_Chdr header;
        if (gelf_getchdr(section, &header) && header.ch_type == COMPRESSED_WITH_ZSTD)
            return true;
    }
    return false;
}

static void put_section(struct buffer *image, struct buffer *headers, Elf64_Shdr header,
                        const void *data, size_t size)
{
    header.sh_offset = image->size;
    header.sh_size = size;
    buffer_put(headers, &header, sizeof(header));
    buffer_put(image, data, size);
    buffer_put_fixed(image, 0, -size % 8);
}

/* Makes an ELF image of the debug sections alone, since libdw before 0.189 knows no zstd. */
static Elf *unpack(const struct elf_file *file, struct buffer *image)
{
    CLEANUP(buffer_deinit) struct buffer headers = {0};
    CLEANUP(buffer_deinit) struct buffer names = {0};
    Elf64_Ehdr start = file->header;
    buffer_put(image, &start, sizeof(start));
    buffer_put(&headers, &(Elf64_Shdr){0}, sizeof(Elf64_Shdr));
    buffer_put(&names, "", 1);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(file->elf, section));) {
        const char *name = gelf_getshdr(section, &header) ? elf_section_name(file, &header) : "";
        CLEANUP(elf_data_deinit) struct elf_data data = {0};
        if (!strstr(name, "debug") || memmem(names.data, names.size, name, strlen(name) + 1) ||
            elf_read_section(file, name, &data))
            continue;
        put_section(image, &headers,
                    (Elf64_Shdr){.sh_name = (uint32_t)names.size, .sh_type = SHT_PROGBITS},
                    data.bytes, data.size);
        buffer_put(&names, name, strlen(name) + 1);
    }
    put_section(image, &headers, (Elf64_Shdr){.sh_type = SHT_STRTAB}, names.data, names.size);
    start.e_phoff = start.e_phnum = 0;
    start.e_shoff = image->size;
    start.e_shnum = (uint16_t)(headers.size / sizeof(Elf64_Shdr));
    start.e_shstrndx = start.e_shnum - 1;
    buffer_put(image, headers.data, headers.size);
    if (image->failed || headers.failed || names.failed)
        return NULL;
    memcpy(image->data, &start, sizeof(start));
    return elf_memory((char *)image->data, image->size);
}

int dwarf_file_open(struct dwarf_file *file, int fd)
{
    int status = elf_file_open(&file->file, fd);
    if (status)
        return status;
    if (file->file.header.e_ident[EI_CLASS] == ELFCLASS64 && uses_zstd(&file->file))
        file->unpacked = unpack(&file->file, &file->image);
    file->dwarf =
        dwarf_begin_elf(file->unpacked ? file->unpacked : file->file.elf, DWARF_C_READ, NULL);
    return file->dwarf ? 0 : -EBADMSG;
}

void dwarf_file_close(struct dwarf_file *file)
{
    map_for_each(entry, &file->calls) {
        array_free(&((struct dwarf_ranges *)entry->pointer)->sorted);
        free(entry->pointer);
    }
    map_deinit(&file->calls);
    array_for_each(unit, &file->units)
        array_free(&unit->functions.sorted);
    array_free(&file->units);
    array_free(&file->ranges.sorted);
    dwarf_end(file->dwarf);
    elf_end(file->unpacked);
    buffer_deinit(&file->image);
    elf_file_close(&file->file);
    *file = (struct dwarf_file){0};
}

static int add_ranges(struct dwarf_ranges *ranges, Dwarf_Die *die, size_t unit)
{
    struct dwarf_range range = {.die = *die, .unit = unit};
    Dwarf_Addr base;
    for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &range.start, &range.end)) > 0;)
        /* Linkers move the code that they dropped to 0 or 1. */
        if (range.start > 1 && range.start < range.end && array_push(&ranges->sorted, range))
            return -ENOMEM;
    return 0;
}

/* Of the copies of a function that the linker merged, the first unit's is the one that it kept. */
static int compare_ranges(const void *left, const void *right)
{
    const struct dwarf_range *a = left;
    const struct dwarf_range *b = right;
    return a->start != b->start ? COMPARE(a->start, b->start) : COMPARE(b->unit, a->unit);
}

static struct dwarf_range *find_range(const struct dwarf_ranges *ranges, uint64_t address)
{
    size_t rank = array_rank(&ranges->sorted, address);
    return rank && address < ranges->sorted.items[rank - 1].end ? &ranges->sorted.items[rank - 1]
                                                                : NULL;
}

static int index_units(struct dwarf_file *file)
{
    file->indexed = true;
    int status = 0;
    uint8_t type;
    Dwarf_Die die;
    for (Dwarf_CU *unit = NULL;
         status == 0 && dwarf_get_units(file->dwarf, unit, &unit, NULL, &type, &die, NULL) == 0;) {
        if (type != DW_UT_compile && type != DW_UT_skeleton)
            continue;
        status = array_push(&file->units, (struct dwarf_unit){.die = die, .contents = die});
        status = status ? status : add_ranges(&file->ranges, &die, file->units.count - 1);
    }
    array_sort(&file->ranges.sorted, compare_ranges);
    return status;
}

static int add_functions(struct dwarf_ranges *functions, Dwarf_Die *parent, unsigned nesting)
{
    int status = 0;
    Dwarf_Die die;
    for (int end = nesting < MAX_NESTING ? dwarf_child(parent, &die) : 1; !end && !status;
         end = dwarf_siblingof(&die, &die)) {
        if (dwarf_tag(&die) == DW_TAG_subprogram)
            status = add_ranges(functions, &die, 0);
        if (status == 0 && dwarf_haschildren(&die) > 0)
            status = add_functions(functions, &die, nesting + 1);
    }
    return status;
}

static int index_functions(struct dwarf_unit *unit, int fd)
{
    unit->indexed = true;
    uint8_t type = 0;
    Dwarf_Die split;
    if (dwarf_cu_info(unit->die.cu, NULL, &type, NULL, NULL, NULL, NULL, NULL) == 0 &&
        type == DW_UT_skeleton && lines_split_is_safe(fd, &unit->die) &&
        dwarf_cu_info(unit->die.cu, NULL, NULL, NULL, &split, NULL, NULL, NULL) == 0 && split.cu)
        unit->contents = split;
    else
        unit->lacks_split_part = type == DW_UT_skeleton;
    int status = add_functions(&unit->functions, &unit->contents, 0);
    array_sort(&unit->functions.sorted, compare_ranges);
    return status;
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static const char *name_of(Dwarf_Die *die)
{
    const char *name = text_of(die, DW_AT_linkage_name);
    name = name ? name : text_of(die, DW_AT_MIPS_linkage_name);
    return name ? name : text_of(die, DW_AT_name);
}

/* 0 if it has no such attribute. */
static uint32_t number_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number;
    return dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), &number) ? 0
                                                                                 : (uint32_t)number;
}

static struct dwarf_scope scope_of(Dwarf_Die *function, const char *folder)
{
    return (struct dwarf_scope){.name = name_of(function),
                                .folder = folder,
                                .start_line = number_of(function, DW_AT_decl_line)};
}

static int add_calls(struct dwarf_ranges *calls, Dwarf_Die *parent, unsigned nesting)
{
    int status = 0;
    Dwarf_Die die;
    for (int end = nesting < MAX_NESTING ? dwarf_child(parent, &die) : 1; !end && !status;
         end = dwarf_siblingof(&die, &die)) {
        int tag = dwarf_tag(&die);
        if (tag == DW_TAG_inlined_subroutine)
            status = add_ranges(calls, &die, 0);
        /* A block's own ranges may be missing, or leave out some of what it holds. */
        else if (tag == DW_TAG_lexical_block || tag == DW_TAG_try_block ||
                 tag == DW_TAG_catch_block)
            status = add_calls(calls, &die, nesting + 1);
    }
    return status;
}

/* The calls that were inlined directly into `parent` or its blocks. NULL without memory. */
static const struct dwarf_ranges *calls_in(struct dwarf_file *file, Dwarf_Die *parent)
{
    struct dwarf_ranges *calls = map_get_pointer(&file->calls, (uintptr_t)parent->addr);
    if (calls)
        return calls;
    calls = calloc(1, sizeof(*calls));
    if (!calls || map_put_pointer(&file->calls, (uintptr_t)parent->addr, calls)) {
        free(calls);
        return NULL;
    }
    int status = add_calls(calls, parent, 0);
    array_sort(&calls->sorted, compare_ranges);
    return status ? NULL : calls;
}

static void place_at_call(struct dwarf_scope *caller, struct dwarf_unit *unit, Dwarf_Die *call)
{
    Dwarf_Attribute attribute;
    Dwarf_Word number;
    Dwarf_Files *files;
    if (dwarf_formudata(dwarf_attr(call, DW_AT_call_file, &attribute), &number) == 0 &&
        dwarf_getsrcfiles(&unit->die, &files, NULL) == 0)
        caller->file = dwarf_filesrc(files, number, NULL, NULL);
    caller->line = number_of(call, DW_AT_call_line);
    caller->discriminator = number_of(call, AT_GNU_DISCRIMINATOR);
}

static int find_in_unit(struct dwarf_file *file, struct dwarf_unit *unit, uint64_t address,
                        struct dwarf_scopes *scopes)
{
    struct dwarf_scope scope = {.folder = text_of(&unit->die, DW_AT_comp_dir)};
    struct dwarf_range *function = find_range(&unit->functions, address);
    Dwarf_Die die = function ? function->die : unit->die;
    if (function)
        scope = scope_of(&die, scope.folder);
    scopes->producer = text_of(&unit->contents, DW_AT_producer);
    scopes->lacks_split_part = unit->lacks_split_part;
    if (function && dwarf_entrypc(&die, &scopes->entry))
        scopes->entry = function->start;
    while (function && scopes->outermost_first.count < MAX_NESTING) {
        const struct dwarf_ranges *calls = calls_in(file, &die);
        if (!calls)
            return -ENOMEM;
        const struct dwarf_range *call = find_range(calls, address);
        if (!call)
            break;
        die = call->die;
        place_at_call(&scope, unit, &die);
        if (array_push(&scopes->outermost_first, scope))
            return -ENOMEM;
        scope = scope_of(&die, scope.folder);
    }
    Dwarf_Line *row = dwarf_getsrc_die(&unit->die, address);
    int line;
    if (row && dwarf_lineno(row, &line) == 0) {
        scope.file = dwarf_linesrc(row, NULL, NULL);
        scope.line = (uint32_t)line;
        dwarf_linediscriminator(row, &scope.discriminator);
    }
    return array_push(&scopes->outermost_first, scope);
}

/* Leaves `unit` NULL if none has the address. */
static int find_unit(struct dwarf_file *file, uint64_t address, struct dwarf_unit **unit)
{
    if (file->dwarf && !file->indexed && index_units(file))
        return -ENOMEM;
    const struct dwarf_range *range = find_range(&file->ranges, address);
    *unit = range ? &file->units.items[range->unit] : NULL;
    return *unit && !(*unit)->indexed ? index_functions(*unit, file->file.fd) : 0;
}

bool dwarf_file_find_unit(struct dwarf_file *file, uint64_t address, Dwarf_Die *die)
{
    struct dwarf_unit *unit;
    if (find_unit(file, address, &unit) || !unit)
        return false;
    *die = unit->die;
    return true;
}

int dwarf_file_find(struct dwarf_file *file, uint64_t address, struct dwarf_scopes *scopes)
{
    scopes->outermost_first.count = 0;
    scopes->producer = NULL;
    scopes->entry = 0;
    scopes->lacks_split_part = false;
    struct dwarf_unit *unit;
    if (find_unit(file, address, &unit))
        return -ENOMEM;
    if (!unit)
        return array_push(&scopes->outermost_first, (struct dwarf_scope){0});
    return find_in_unit(file, unit, address, scopes);
}

static uint64_t address_of_row(Dwarf_Lines *rows, size_t index)
{
    Dwarf_Addr address;
    return dwarf_lineaddr(dwarf_onesrcline(rows, index), &address) ? UINT64_MAX : address;
}

int dwarf_file_list_runs(struct dwarf_file *file, uint64_t address, struct lines_runs *runs)
{
    struct dwarf_unit *unit;
    if (find_unit(file, address, &unit))
        return -ENOMEM;
    const struct dwarf_range *function = unit ? find_range(&unit->functions, address) : NULL;
    Dwarf_Lines *rows;
    size_t count;
    if (!function || dwarf_getsrclines(&unit->die, &rows, &count))
        return 0;
    /* libdw sorts the rows by address. */
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (address_of_row(rows, middle) < function->start)
            low = middle + 1;
        else
            high = middle;
    }
    for (size_t i = low; i < count && address_of_row(rows, i) < function->end; i++)
        if (array_push(&runs->addresses, address_of_row(rows, i)))
            return -ENOMEM;
    return 0;
}
