/* Compiles the CFI of a cfi's range into the compact rows that the kernel walks. No state. */
#pragma once

#include "abi/unwind.h"
#include "unwind/cfi.h"

struct rows {
    uint64_t base;             /* the file's address of a row whose start is 0 */
    ARRAY(struct rs_row) list; /* never empty, and the last has no data */
};

int rows_init(struct rows *rows, const struct cfi *cfi);
void rows_deinit(struct rows *rows);
/*
 * Leaves the short rows of prologues, epilogues and padding to user space. They are most of the
 * rows, and few return addresses lie in them.
 */
void rows_coarsen(struct rows *rows);

/* The architecture's part. A row that does not fit gives RS_RULE_COMPLEX. */
uint32_t rows_compact(const struct cfi_row *row);
