/*
 * Tells folded functions from aliases. A linker or a compiler may keep one copy of functions whose
 * code is the same, and an author may give one function several names. Either way there are several
 * symbols at one address, and ELF does not say which it was. An alias is as true a name as any, but
 * a folded function may never be called. Private to symbols. No state.
 */
#pragma once

#include "symbols/name_reader.h"

/* Whether the file was made by a tool that can fold exported C functions. GNU ld cannot. */
bool folding_is_possible(const struct elf_file *file);
/* Whether its .symtab may lack folded functions that its .dynsym has. */
bool folding_may_drop_symbols(const struct elf_file *file);

/*
 * `group` has the symbols at one address, global ones first, and `chosen` is the one that names it.
 * If they are of several functions, the other functions are appended to the table's twins.
 */
int folding_add_twins(struct symbol_table *table, struct name_reader *reader,
                      const struct symbol *chosen, const struct symbol *group, size_t count);
