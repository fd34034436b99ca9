/*
 * Where a runtime's global variable is, as file_scan_find_variable gives it. A program that links
 * the runtime's library may have moved the variable into itself, so the library's own address for
 * it is not to be trusted. A file's bias can be added to either form.
 */
#pragma once

#include "abi/runtimes/walker.h"

/* The rest is not the variable's address, but that of a word which holds its address. */
#define RS_VARIABLE_IN_SLOT (1ull << 63)

/* 0 if it cannot be read. It may replace the first word of `object`. */
WALKER_INLINE __u64 walker_variable_address(struct walker *walker, __u64 variable)
{
    if (variable & RS_VARIABLE_IN_SLOT)
        return walker_word_at(walker, variable & ~RS_VARIABLE_IN_SLOT);
    return variable;
}
