/* The walker's side of abi/runtimes/thread_block.h. */
#pragma once

#include "abi/runtimes/thread_block.h"
#include "abi/runtimes/walker.h"

/* Where the pointer to the vector of blocks is, from the thread pointer. */
#ifdef RS_AARCH64
#define THREAD_VECTOR_AT(is_musl) ((is_musl) ? -8ull : 0)
#else
#define THREAD_VECTOR_AT(is_musl) 8
#endif

/*
 * No static block is this far from the thread pointer, and no allocation is at so low an address.
 */
#define THREAD_BLOCK_MAX_DISTANCE (1ull << 22)

/*
 * Returns 0 if the thread has no such block. A thread that is older than a library may give another
 * address, so check what is read there. It takes up to four reads, and replaces `object`.
 */
WALKER_INLINE __u64 walker_thread_block(struct walker *walker, const struct rs_thread_block *block)
{
    if (block->access == RS_BLOCK_FIXED)
        return walker->thread_pointer + (__u64)block->offset;
    __u64 cell = walker_word_at(walker, block->cell);
    if (block->access == RS_BLOCK_NONE || !cell)
        return 0;
    if (block->access != RS_BLOCK_NUMBERED) {
        if (block->access == RS_BLOCK_STATIC ||
            cell + THREAD_BLOCK_MAX_DISTANCE < 2 * THREAD_BLOCK_MAX_DISTANCE)
            return walker->thread_pointer + cell - (__u64)block->offset;
        cell = walker_word_at(walker, cell);
    }
    __u64 vector =
        walker_word_at(walker, walker->thread_pointer + THREAD_VECTOR_AT(block->is_musl));
    __u64 address = walker_word_at(walker, vector + cell * (block->is_musl ? 8 : 16));
    /* glibc's mark for a block that the thread has not used yet. */
    return address == ~0ull ? 0 : address;
}
