/* DWARF 5's checksums of source files, which libdw reads past. Private to symbols. No state. */
#pragma once

#include "symbols/lines_dwarf.h"

/* Finds the MD5 of a unit's file, by its index in the unit's line table. */
bool lines_checksum_find(const struct dwarf_file *file, Dwarf_Die *unit, size_t index,
                         uint8_t checksum[LINES_CHECKSUM_SIZE]);
