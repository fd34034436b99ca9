/*
 * x86-64: the fields of one instruction (Intel's manual, volume 2, chapter 2 and appendix A; AMD's,
 * volume 3, for XOP). Private to this folder. No state.
 *
 * Debian has no static Zydis, and its Capstone rejects much of AVX-512, which is what assembly with
 * no unwind data is full of. Lengths and written registers are all that we need.
 */
#pragma once

#include <stdbool.h>

#include "base/cursor.h"

#define NO_BASE 0xff

enum opcode_map {
    MAP_PLAIN,
    MAP_0F,
    MAP_0F38,
    MAP_0F3A,
    MAP_HALF = 5, /* AVX512-FP16, as is the next */
    MAP_XOP_8 = 8,
    MAP_XOP_9,
    MAP_XOP_A,
};

/* Registers are numbered as in the encoding. */
struct encoding {
    uint8_t size;
    uint8_t map;
    uint8_t opcode;
    uint8_t repeat; /* 0xf2, 0xf3 or 0 */
    bool is_short;  /* it has the prefix 0x66 */
    bool is_wide;   /* REX.W */
    bool has_rex;
    bool is_vector; /* VEX, EVEX or XOP */
    bool is_evex;
    bool no_track;
    uint8_t extra; /* a vector instruction's third register */
    /* From the ModRM byte, if it has one. `rm` is also the register in an opcode's low bits. */
    uint8_t reg;
    uint8_t rm;
    bool in_memory; /* `rm` is then no operand */
    uint8_t base;   /* NO_BASE unless the address is just this register and the displacement */
    bool has_index;
    bool by_pc;
    int32_t displacement;
    int64_t immediate;
};

bool encoding_read(struct cursor in, struct encoding *encoding);
