/* The function names of an ELF file, at the file's own addresses. No state. */
#pragma once

#include "elf/debug_file.h"
#include "symbols/table.h"

/*
 * Fills an empty table from .symtab and .dynsym; for a stripped file also from its debug file or
 * its MiniDebugInfo; from Go's own table; and from its PLT stubs. The table is sorted and usable
 * even after a failure.
 */
int elf_symbols_load(struct symbol_table *table, const struct elf_origin *origin);
