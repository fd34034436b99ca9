/* The architecture's part of the rows that come from instructions. Private to unwind. No state. */
#pragma once

#include "unwind/cfi.h"

/* Gives `row`, which has no rules, those of a CFI_PLT_STUB. */
void cfi_stub_row(uint32_t entry, struct cfi_row *row);

/* Lists stubs that cover the file, if it is a vDSO that lacks unwind data. */
int cfi_add_vdso(struct cfi *cfi, const struct elf_file *file);
