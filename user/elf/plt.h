/*
 * PLT stubs, decoded from their instructions. They have no symbols, and only GNU ld gives them
 * unwind data. No state.
 */
#pragma once

#include "base/cursor.h"
#include "elf/elf_file.h"

/* A run of instructions in a stub over which the stack pointer stays the same. */
struct plt_piece {
    uint64_t start;
    uint64_t end;
    uint64_t stub;  /* where its stub starts */
    uint64_t slot;  /* the GOT entry that its stub jumps through, or 0 */
    uint32_t depth; /* bytes from the stack pointer to the caller's */
};

struct plt {
    ARRAY(struct plt_piece) pieces;
};

/* Decodes the sections that have an address from `first` to `last`. */
int plt_init(struct plt *plt, const struct elf_file *file, uint64_t first, uint64_t last);
void plt_deinit(struct plt *plt);

/* Appends the pieces of one section. */
int plt_decode(struct plt *plt, const struct elf_data *section);

/* The architecture's part. Returns 1 after a stub, 0 at anything else, or -ENOMEM. */
int plt_decode_stub(struct plt *plt, const struct elf_data *section, struct cursor *in);
/* Where this code goes if it is nothing but one direct jump; else 0. */
uint64_t plt_jump_target(const uint8_t *code, size_t size, uint64_t address);
