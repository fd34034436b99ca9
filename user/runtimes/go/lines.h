/*
 * Files, lines and inlined calls from the table of a Go program, as Go's runtime gives them to its
 * own profiler. They are read one function at a time. No state.
 */
#pragma once

#include "elf/extra_lines.h"
#include "runtimes/go/table.h"

/* Completes a located table. Returns false if its inlined calls cannot be found. */
bool go_lines_locate(struct go_table *table, const struct elf_file *file);

/*
 * Fills zeroed `lines` for the function at an address. They cover nothing if there is none, and
 * have start lines only since Go 1.20. Fails only without memory.
 */
int go_lines_read(const struct go_table *table, int fd, uint64_t address,
                  struct extra_lines *lines);
