#include "elf/exports.h"

#include <string.h>

#include "abi/registers.h"
#include "base/cleanup.h"
#include "base/map.h"
#include "elf/reader.h"

/* Linkers write a name once, and it may also be the tail of a few longer ones. */
#define MAX_PLACES 4096
#define COPY_RELOCATION (RS_ELF_MACHINE == EM_AARCH64 ? R_AARCH64_COPY : R_X86_64_COPY)
#define SLOT_RELOCATION (RS_ELF_MACHINE == EM_AARCH64 ? R_AARCH64_GLOB_DAT : R_X86_64_GLOB_DAT)

void elf_exports_init(struct elf_exports *exports, const struct elf_file *file)
{
    *exports = (struct elf_exports){.fd = file->fd};
    if (!elf_file_is_native(file) || elf_find_span(file, ".dynstr", &exports->names))
        return;
    elf_find_span(file, ".dynsym", &exports->symbols);
    elf_find_span(file, ".rela.dyn", &exports->relocations);
}

void elf_exports_init_full(struct elf_exports *exports, const struct elf_file *file)
{
    *exports = (struct elf_exports){.fd = file->fd};
    if (elf_file_is_native(file) && elf_find_span(file, ".strtab", &exports->names) == 0)
        elf_find_span(file, ".symtab", &exports->symbols);
}

void elf_exports_deinit(struct elf_exports *exports)
{
    *exports = (struct elf_exports){0};
}

/* Makes `places` the set of offsets at which the string table has the name. */
static void find_places(const struct elf_exports *exports, const char *name, struct map *places)
{
    size_t size = strlen(name) + 1;
    CLEANUP(elf_reader_deinit)
    struct elf_reader names = elf_reader_over(exports->fd, &exports->names, ELF_READER_STREAM);
    for (uint64_t at = 0; places->count < MAX_PLACES; at++) {
        struct cursor in = elf_reader_at(&names, at, size);
        if (cursor_left(&in) < size)
            return;
        const uint8_t *found = memmem(in.at, cursor_left(&in), name, size);
        at += found ? (size_t)(found - in.at) : cursor_left(&in) - size;
        if (found && map_put(places, at, true))
            return;
    }
}

struct elf_export elf_exports_look_up(const struct elf_exports *exports, const char *name)
{
    CLEANUP(map_deinit) struct map places = {0};
    find_places(exports, name, &places);
    CLEANUP(elf_reader_deinit)
    struct elf_reader symbols = elf_reader_over(exports->fd, &exports->symbols, ELF_READER_STREAM);
    Elf64_Sym symbol;
    for (uint64_t at = 0; places.count && elf_reader_copy(&symbols, at, &symbol, sizeof(symbol));
         at += sizeof(symbol))
        if (symbol.st_shndx != SHN_UNDEF && map_get(&places, symbol.st_name))
            return (struct elf_export){symbol.st_value, symbol.st_size, at / sizeof(symbol)};
    return (struct elf_export){0};
}

uint64_t elf_exports_find(const struct elf_exports *exports, const char *name)
{
    return elf_exports_look_up(exports, name).address;
}

struct elf_binding elf_exports_binding(const struct elf_exports *exports, struct elf_export symbol)
{
    CLEANUP(elf_reader_deinit)
    struct elf_reader all = elf_reader_over(exports->fd, &exports->relocations, ELF_READER_STREAM);
    struct elf_binding binding = {0};
    Elf64_Rela relocation;
    for (uint64_t at = 0;
         symbol.number && elf_reader_copy(&all, at, &relocation, sizeof(relocation));
         at += sizeof(relocation)) {
        if (relocation.r_info == ELF64_R_INFO(symbol.number, COPY_RELOCATION))
            binding.is_copy = true;
        if (relocation.r_info == ELF64_R_INFO(symbol.number, SLOT_RELOCATION))
            binding.slot = relocation.r_offset;
    }
    return binding;
}

/* Picks out the few names that may end at a NUL, by the two bytes before it. */
struct name_filter {
    uint64_t by_last[256];
    uint64_t by_last_but_one[256];
    size_t lengths[64];
    size_t longest;
};

static void name_filter_init(struct name_filter *filter, const char *const *names, size_t count)
{
    *filter = (struct name_filter){0};
    for (size_t i = 0; i < MIN(count, COUNT_OF(filter->lengths)); i++) {
        size_t length = filter->lengths[i] = names[i] ? strlen(names[i]) : 0;
        if (length < 2)
            continue;
        filter->by_last[(uint8_t)names[i][length - 1]] |= 1ull << i;
        filter->by_last_but_one[(uint8_t)names[i][length - 2]] |= 1ull << i;
        filter->longest = MAX(filter->longest, length);
    }
}

static uint64_t names_in(const struct name_filter *filter, const char *const *names,
                         struct cursor in)
{
    uint64_t found = 0;
    for (const uint8_t *end = in.at + MIN(cursor_left(&in), 2);
         end < in.end && (end = memchr(end, 0, (size_t)(in.end - end))); end++) {
        uint64_t candidates = filter->by_last[end[-1]] & filter->by_last_but_one[end[-2]];
        for (; candidates; candidates &= candidates - 1) {
            int i = __builtin_ctzll(candidates);
            size_t length = filter->lengths[i];
            if (length <= (size_t)(end - in.at) && memcmp(end - length, names[i], length) == 0)
                found |= 1ull << i;
        }
    }
    return found;
}

uint64_t elf_strings_mention(int fd, const struct elf_span *span, const char *const *names,
                             size_t count)
{
    struct name_filter filter;
    name_filter_init(&filter, names, count);
    CLEANUP(elf_reader_deinit)
    struct elf_reader strings = elf_reader_over(fd, span, ELF_READER_STREAM);
    uint64_t found = 0;
    /* Windows overlap by the longest name, so that none cuts a name in two. */
    for (uint64_t at = 0;;) {
        struct cursor in = elf_reader_at(&strings, at, filter.longest + 1);
        found |= names_in(&filter, names, in);
        if (cursor_left(&in) <= filter.longest)
            return found;
        at += cursor_left(&in) - filter.longest;
    }
}
