/* Decodes the table of lines of a CPython code object. No state. */
#pragma once

#include "base/cursor.h"

struct python_lines {
    struct cursor table;
    uint32_t first; /* the line on which the function begins */
    uint8_t minor;
    bool is_whole; /* else the table goes on beyond these bytes */
};

/* `first` for an instruction that has no line, and 0 for one that the table does not reach. */
uint32_t python_find_line(struct python_lines lines, uint32_t instruction);
