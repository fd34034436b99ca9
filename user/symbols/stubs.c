#include "symbols/stubs.h"

#include <errno.h>

#include "abi/registers.h"
#include "base/cleanup.h"
#include "base/map.h"
#include "elf/plt.h"

struct stub_search {
    struct named_stubs *stubs;
    const struct symbol_source *dynamic;
    const struct elf_file *file;
    struct map by_slot;
    size_t slots_found;
};

static void stub_search_deinit(struct stub_search *search)
{
    map_deinit(&search->by_slot);
}

/* Returns false if the relocation gives no name. */
static bool read_target(const struct stub_search *search, struct elf_reader *symbols,
                        const Elf64_Rela *relocation, struct named_stub *stub)
{
    if (ELF64_R_TYPE(relocation->r_info) == RS_RELOCATION_IRELATIVE) {
        stub->resolver = (uint64_t)relocation->r_addend;
        return stub->resolver != 0;
    }
    Elf64_Sym entry;
    if (!elf_reader_copy(symbols, ELF64_R_SYM(relocation->r_info) * sizeof(entry), &entry,
                         sizeof(entry)))
        return false;
    stub->symbol.name = search->dynamic->first_name + entry.st_name;
    return entry.st_name && entry.st_name < search->dynamic->strings.size;
}

static int search_relocations(struct stub_search *search, const char *section)
{
    struct elf_span span;
    elf_find_span(search->file, section, &span);
    CLEANUP(elf_reader_deinit)
    struct elf_reader relocations = elf_reader_over(search->file->fd, &span, ELF_READER_STREAM);
    const struct elf_span *table = &search->dynamic->symbols;
    CLEANUP(elf_reader_deinit)
    struct elf_reader symbols = elf_reader_over(
        search->file->fd, table, table->size <= 65536 ? table->size : ELF_READER_PROBE);
    Elf64_Rela entry;
    for (uint64_t at = 0; search->slots_found < search->by_slot.count &&
                          elf_reader_copy(&relocations, at, &entry, sizeof(entry));
         at += sizeof(entry)) {
        const struct plt_piece *piece = map_get_pointer(&search->by_slot, entry.r_offset);
        if (!piece)
            continue;
        search->slots_found++;
        struct named_stub stub = {.symbol = symbol_make(piece->stub, piece->end - piece->stub,
                                                        SYMBOL_PLT | SYMBOL_GLOBAL, 0)};
        if (read_target(search, &symbols, &entry, &stub) && array_push(&search->stubs->list, stub))
            return -ENOMEM;
    }
    return 0;
}

int named_stubs_init(struct named_stubs *stubs, const struct symbol_sources *sources,
                     const struct elf_file *file, struct address_range range)
{
    *stubs = (struct named_stubs){0};
    CLEANUP(plt_deinit) struct plt plt = {0};
    CLEANUP(stub_search_deinit)
    struct stub_search search = {
        .stubs = stubs, .dynamic = &sources->of[SYMBOLS_DYNAMIC], .file = file};
    if (plt_init(&plt, file, range.start, range.end))
        return -ENOMEM;
    array_for_each(piece, &plt.pieces) {
        if (!piece->slot || piece->end <= range.start || piece->stub >= range.end)
            continue;
        if (map_put_pointer(&search.by_slot, piece->slot, piece))
            return -ENOMEM;
    }
    if (search_relocations(&search, ".rela.plt"))
        return -ENOMEM;
    return search_relocations(&search, ".rela.dyn");
}

void named_stubs_deinit(struct named_stubs *stubs)
{
    array_free(&stubs->list);
}
