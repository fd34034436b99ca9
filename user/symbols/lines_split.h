/* The files of split DWARF, which libdw finds and opens by itself. No state. */
#pragma once

#include <elfutils/libdw.h>
#include <stdbool.h>

/*
 * Whether libdw may look for the other half of a skeleton unit in the open file `fd`. It may not if
 * it would open a FIFO or a device, since that could block or have effects.
 */
bool lines_split_is_safe(int fd, Dwarf_Die *skeleton);
