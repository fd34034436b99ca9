/*
 * Tells the labels inside an assembly function from local functions. Both are local symbols with no
 * type and no size. Private to symbols. No state.
 */
#pragma once

#include "symbols/name_reader.h"

/*
 * Removes the symbols whose names show them to be labels, or that have none. The table is sorted by
 * address, and may have several symbols at one.
 */
int labels_drop_by_name(struct symbol_table *table, struct name_reader *reader);
/*
 * Gives a function the code behind the labels that its instructions lead to, and clears the doubt
 * of symbols that are called. The table is settled.
 */
int labels_drop_by_flow(struct symbol_table *table, const struct elf_file *file);
