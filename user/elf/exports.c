#include "elf/exports.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/map.h"
#include "elf/reader.h"

/* Linkers write a name once, and it may also be the tail of a few longer ones. */
#define MAX_PLACES 4096

void elf_exports_init(struct elf_exports *exports, const struct elf_file *file)
{
    *exports = (struct elf_exports){.fd = file->fd};
    if (elf_file_is_native(file) && elf_find_span(file, ".dynstr", &exports->names) == 0)
        elf_find_span(file, ".dynsym", &exports->symbols);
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

uint64_t elf_exports_find(const struct elf_exports *exports, const char *name)
{
    CLEANUP(map_deinit) struct map places = {0};
    find_places(exports, name, &places);
    CLEANUP(elf_reader_deinit)
    struct elf_reader symbols = elf_reader_over(exports->fd, &exports->symbols, ELF_READER_STREAM);
    Elf64_Sym symbol;
    for (uint64_t at = 0; places.count && elf_reader_copy(&symbols, at, &symbol, sizeof(symbol));
         at += sizeof(symbol))
        if (symbol.st_shndx != SHN_UNDEF && map_get(&places, symbol.st_name))
            return symbol.st_value;
    return 0;
}
