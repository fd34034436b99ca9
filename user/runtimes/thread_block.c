#include "runtimes/thread_block.h"

#include "abi/registers.h"
#include "base/cleanup.h"
#include "elf/reader.h"

#ifdef RS_AARCH64
#define NUMBER_RELOCATION R_AARCH64_TLS_DTPMOD
#define STATIC_RELOCATION R_AARCH64_TLS_TPREL
#define DESCRIPTOR_RELOCATION R_AARCH64_TLSDESC
#else
#define NUMBER_RELOCATION R_X86_64_DTPMOD64
#define STATIC_RELOCATION R_X86_64_TPOFF64
#define DESCRIPTOR_RELOCATION R_X86_64_TLSDESC
#endif

/* Some libraries can be run too, so an interpreter does not make a file a program. */
static bool is_program(const struct file_scan *scan)
{
    struct elf_span span;
    if (scan->elf.header.e_type == ET_EXEC)
        return true;
    if (elf_find_span(&scan->elf, ".dynamic", &span))
        return false;
    CLEANUP(elf_reader_deinit)
    struct elf_reader entries = elf_reader_over(scan->elf.fd, &span, ELF_READER_STREAM);
    Elf64_Dyn entry;
    for (uint64_t at = 0; elf_reader_copy(&entries, at, &entry, sizeof(entry)); at += sizeof(entry))
        if (entry.d_tag == DT_DEBUG || (entry.d_tag == DT_FLAGS_1 && entry.d_un.d_val & DF_1_PIE))
            return true;
    return false;
}

/* A program's block is the nearest to the thread pointer, where the ABI puts it. */
static int32_t offset_in_program(const GElf_Phdr *segment)
{
    uint64_t mask = MAX(segment->p_align, 1u) - 1;
#ifdef RS_AARCH64
    return (int32_t)(16 + ((segment->p_vaddr - 16) & mask));
#else
    return (int32_t)-(segment->p_memsz + (-(segment->p_vaddr + segment->p_memsz) & mask));
#endif
}

static enum rs_block_access access_of(const Elf64_Rela *relocation)
{
    switch (ELF64_R_TYPE(relocation->r_info)) {
    case NUMBER_RELOCATION:
        return RS_BLOCK_NUMBERED;
    case STATIC_RELOCATION:
        return RS_BLOCK_STATIC;
    case DESCRIPTOR_RELOCATION:
        return RS_BLOCK_DESCRIPTOR;
    default:
        return RS_BLOCK_NONE;
    }
}

/* Takes the first relocation of the section that is for one of the file's own variables. */
static void search_relocations(const struct file_scan *scan, const char *section,
                               struct rs_thread_block *block)
{
    struct elf_span span;
    if (block->access != RS_BLOCK_NONE || elf_find_span(&scan->elf, section, &span))
        return;
    CLEANUP(elf_reader_deinit)
    struct elf_reader all = elf_reader_over(scan->elf.fd, &span, ELF_READER_STREAM);
    CLEANUP(elf_reader_deinit)
    struct elf_reader symbols =
        elf_reader_over(scan->elf.fd, &scan->exports.symbols, ELF_READER_STREAM);
    Elf64_Rela relocation;
    for (uint64_t at = 0; elf_reader_copy(&all, at, &relocation, sizeof(relocation));
         at += sizeof(relocation)) {
        enum rs_block_access access = access_of(&relocation);
        uint64_t symbol_at = ELF64_R_SYM(relocation.r_info) * sizeof(Elf64_Sym);
        Elf64_Sym symbol = {0};
        if (access == RS_BLOCK_NONE)
            continue;
        if (symbol_at && (!elf_reader_copy(&symbols, symbol_at, &symbol, sizeof(symbol)) ||
                          symbol.st_shndx == SHN_UNDEF))
            continue;
        block->access = access;
        /* A descriptor is a function and its argument. */
        block->cell = relocation.r_offset + (access == RS_BLOCK_DESCRIPTOR ? 8 : 0);
        block->offset = (int32_t)(symbol.st_value + (uint64_t)relocation.r_addend);
        return;
    }
}

struct rs_thread_block thread_block_find(const struct file_scan *scan)
{
    GElf_Phdr segment;
    if (!elf_find_segment(&scan->elf, PT_TLS, &segment))
        return (struct rs_thread_block){0};
    struct rs_thread_block block = {.size = (__u16)MIN(segment.p_memsz, (uint64_t)UINT16_MAX)};
    if (is_program(scan)) {
        block.access = RS_BLOCK_FIXED;
        block.offset = offset_in_program(&segment);
        return block;
    }
    static const char *const musl[] = {"libc.so", "libc.musl-x86_64.so.1",
                                       "libc.musl-aarch64.so.1"};
    block.is_musl = elf_exports_mention(&scan->exports, musl, COUNT_OF(musl)) != 0;
    search_relocations(scan, ".rela.dyn", &block);
    search_relocations(scan, ".rela.plt", &block);
    return block;
}
