/* x86-64: the entry of a CFI_PLT_STUB is its stack depth. */
#include "unwind/stubs.h"

void cfi_stub_row(uint32_t entry, struct cfi_row *row)
{
    row->cfa = (struct cfi_rule){.kind = CFI_IS_REGISTER, .number = RS_REG_SP, .offset = entry};
    row->registers[RS_REG_PC] = (struct cfi_rule){.kind = CFI_AT_OFFSET, .offset = -8};
}

/* The vDSO has its own unwind data. */
int cfi_add_vdso(struct cfi *cfi, const struct elf_file *file)
{
    (void)cfi;
    (void)file;
    return 0;
}
