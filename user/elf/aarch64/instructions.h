/* The A64 instructions that more than one reader of code looks for. No state. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define A64_NOP 0xd503201fu
#define A64_SVC 0xd4000001u
#define A64_MOV_X8_SIGRETURN 0xd2801168u

static inline uint32_t a64_bits(uint32_t word, unsigned low, unsigned count)
{
    return word >> low & ((1u << count) - 1);
}

static inline int64_t a64_signed(uint32_t word, unsigned low, unsigned count)
{
    int64_t sign = (int64_t)1 << (count - 1);
    return ((int64_t)a64_bits(word, low, count) ^ sign) - sign;
}

/* NOP, BTI, and those that sign a return address or check it. */
static inline bool a64_is_hint(uint32_t word)
{
    return (word & 0xfffff01f) == A64_NOP;
}

static inline bool a64_is_b(uint32_t word)
{
    return (word & 0xfc000000) == 0x14000000;
}

static inline bool a64_is_bl(uint32_t word)
{
    return (word & 0xfc000000) == 0x94000000;
}

/* With or without authentication. */
static inline bool a64_is_blr(uint32_t word)
{
    return (word & 0xfefff000) == 0xd63f0000;
}

/* Of a B or a BL. */
static inline uint64_t a64_target(uint32_t word, uint64_t address)
{
    return address + (uint64_t)(a64_signed(word, 0, 26) * 4);
}

static inline bool a64_is_adrp_x16(uint32_t word)
{
    return (word & 0x9f00001f) == 0x90000010;
}
