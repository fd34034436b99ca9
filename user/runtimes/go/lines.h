/*
 * Files, lines and inlined calls from the table of a Go program, as Go's runtime gives them to its
 * own profiler. One thread at a time.
 */
#pragma once

#include "elf/extra_table.h"
#include "runtimes/go/table.h"

struct go_lines {
    const struct elf_file *file; /* borrowed */
    struct go_table table;
    struct elf_data units;
    struct elf_data files;
    struct elf_data values;
    uint64_t data_base;   /* what the offsets of the functions' inline trees count from */
    uint8_t wrapper_kind; /* the `funcID` of wrappers */
};

/* Fails as go_table_init does. Deinit is safe after a failure, and on a zeroed struct. */
int go_lines_init(struct go_lines *lines, const struct elf_file *file);
void go_lines_deinit(struct go_lines *lines);

/*
 * Fills `scopes`, which has room for EXTRA_MAX_SCOPES, with the functions that are active at an
 * address, innermost first. Returns how many: 0 if the code is not Go's, or the table is damaged.
 * Scopes have start lines only since Go 1.20.
 */
size_t go_lines_find(const struct go_lines *lines, uint64_t address, struct extra_scope *scopes);
