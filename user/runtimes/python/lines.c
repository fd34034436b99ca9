#include "runtimes/python/lines.h"

/* 3.9: pairs of the bytes of code up to the next change of line, and that change. */
static uint32_t find_in_changes(struct python_lines lines, uint32_t instruction)
{
    uint32_t line = lines.first;
    for (uint64_t start = 0; cursor_left(&lines.table) >= 2;) {
        start += cursor_byte(&lines.table);
        if (start > 2ull * instruction)
            return line;
        line += (uint32_t)cursor_fixed_signed(&lines.table, 1);
    }
    return lines.is_whole ? line : 0;
}

/* 3.10: pairs of the bytes of code that have one line, and the change to that line. */
static uint32_t find_in_ranges(struct python_lines lines, uint32_t instruction)
{
    enum {
        NO_LINE = -128
    };
    uint32_t line = lines.first;
    for (uint64_t end = 0; cursor_left(&lines.table) >= 2;) {
        end += cursor_byte(&lines.table);
        int64_t change = cursor_fixed_signed(&lines.table, 1);
        line += change == NO_LINE ? 0 : (uint32_t)change;
        if (end > 2ull * instruction)
            return change == NO_LINE ? lines.first : line;
    }
    return 0;
}

static uint32_t take_varint(struct cursor *in)
{
    uint32_t value = 0;
    uint8_t byte = 64;
    for (unsigned shift = 0; byte & 64 && shift < 32; shift += 6) {
        byte = cursor_byte(in);
        value |= (uint32_t)(byte & 63) << shift;
    }
    return value;
}

/* From 3.11: entries of several forms, each for up to eight instructions, with their columns. */
static uint32_t find_in_locations(struct python_lines lines, uint32_t instruction)
{
    enum {
        FIRST_WITH_STEP = 10,
        FIRST_WITH_VARINT = 13,
        NO_LINE = 15
    };
    uint32_t line = lines.first;
    for (uint64_t covered = 0; cursor_left(&lines.table);) {
        /* Only an entry's first byte has its top bit set. */
        uint8_t head = cursor_byte(&lines.table);
        unsigned form = head >> 3 & 15;
        if (!(head & 128))
            continue;
        if (form >= FIRST_WITH_VARINT && form != NO_LINE) {
            uint32_t change = take_varint(&lines.table);
            line += change & 1 ? 0 - (change >> 1) : change >> 1;
        } else if (form >= FIRST_WITH_STEP && form != NO_LINE) {
            line += form - FIRST_WITH_STEP;
        }
        covered += (head & 7u) + 1;
        if (instruction < covered && !lines.table.failed)
            return form == NO_LINE ? lines.first : line;
    }
    return 0;
}

uint32_t python_find_line(struct python_lines lines, uint32_t instruction)
{
    if (lines.minor <= 9)
        return find_in_changes(lines, instruction);
    if (lines.minor == 10)
        return find_in_ranges(lines, instruction);
    return find_in_locations(lines, instruction);
}
