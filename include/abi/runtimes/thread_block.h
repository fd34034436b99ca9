/*
 * Finds the block of thread-local variables that one ELF file has in the thread being walked.
 * runtimes/thread_block.h says how, from the file. No state.
 */
#pragma once

#include <linux/types.h>

/* How a file's own code finds its block. */
enum rs_block_access {
    RS_BLOCK_NONE,
    RS_BLOCK_FIXED,      /* a program's: it is `offset` from the thread pointer */
    RS_BLOCK_STATIC,     /* the cell has a variable's distance from the thread pointer */
    RS_BLOCK_DESCRIPTOR, /* the cell has that distance, or points to a module's number */
    RS_BLOCK_NUMBERED,   /* the cell has the module's number in each thread's vector of blocks */
};

struct rs_thread_block {
    __u64 cell;   /* an address that the dynamic linker fills in; add the file's bias to it */
    __s32 offset; /* unless fixed: where in the block the cell's variable is */
    __u16 size;   /* of the block, or UINT16_MAX if that is less */
    __u8 access;
    __u8 is_musl;
};
