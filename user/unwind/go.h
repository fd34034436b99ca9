/* The architecture's part of a Go program's unwind data. Private to unwind. No state. */
#pragma once

#include "unwind/cfi.h"

/* Fills the CFI_GO section and lists its functions. Does nothing for a file that is not Go. */
int cfi_add_go(struct cfi *cfi, const struct elf_file *file);

/* As cfi_visit_rows. `row` has the function's start, and no rules. */
void cfi_visit_go_rows(const struct cfi *cfi, const struct cfi_function *function,
                       struct cfi_row *row, bool (*visit)(void *context, const struct cfi_row *row),
                       void *context);
