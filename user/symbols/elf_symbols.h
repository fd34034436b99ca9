/*
 * Makes tables of the functions of an ELF file, at the file's own addresses: from its symbol
 * sources, its PLT stubs, and its .init and .fini. No state.
 */
#pragma once

#include "symbols/sources.h"

/* Fills an empty table with a whole file's symbols and names. It is usable even after a failure. */
int elf_symbols_load(struct symbol_table *table, const struct elf_origin *origin);
/* As elf_symbols_load, for sources that have been found. */
int elf_symbols_load_whole(struct symbol_table *table, const struct symbol_sources *sources,
                           int fd);

/*
 * Fills an empty table so that it answers for every address in the same range of `sources->splits`
 * as `address`. It gets no names: each symbol's `name` is a name offset. Returns -ESTALE if the
 * debug file has been written to.
 */
int elf_symbols_load_piece(struct symbol_table *table, const struct symbol_sources *sources, int fd,
                           uint64_t address);
