/* The instructions of an ELF file, as objdump prints them. No state. */
#pragma once

#include "base/error.h"
#include "base/splits.h"
#include "elf/elf_file.h"

struct disassembly_options {
    const char *program; /* NULL for the objdump of the file's architecture */
    const char *style;   /* objdump's -M; may be NULL */
};

struct instruction {
    uint64_t start;
    size_t text;     /* these are offsets in the disassembly's text, which is escaped */
    size_t symbol;   /* what objdump calls the target, such as `table+0x8`; may be empty */
    uint64_t target; /* the address that it names; else 0 */
};

/* Zeroed is empty. */
struct disassembly {
    struct buffer text;
    ARRAY(struct instruction) instructions;
};

/* Fills an empty disassembly with at least one instruction. The error names any remedy. */
int disassembly_init(struct disassembly *disassembly, const struct disassembly_options *options,
                     const struct elf_file *file, struct address_range range, struct error *error);
void disassembly_deinit(struct disassembly *disassembly);

static inline const char *disassembly_text(const struct disassembly *disassembly, size_t offset)
{
    return (const char *)disassembly->text.data + offset;
}
