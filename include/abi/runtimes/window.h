/*
 * Reads objects that often lie close together, such as the frames of a stack or the methods of a
 * class. In BPF a read of 2 KiB costs little more than one of a word. So once two loads in a row
 * are near each other, a window takes in the whole block around them, and serves later loads.
 * It goes on taking whole blocks for as long as each one serves a load.
 *
 * A window is good for one walk, and for objects that do not change during it.
 */
#pragma once

#include "abi/runtimes/walker.h"

#define WINDOW_PAGE 4096u /* divides the size of every page */
#define WINDOW_BLOCK 2048u
#define WINDOW_MAX_LOAD 256u

struct window {
    __u64 last; /* the address of the last load */
    __u64 start;
    __u64 size; /* 0 if it holds nothing */
    __u64 has_served;
    __u64 words[(WINDOW_BLOCK + WINDOW_MAX_LOAD) / 8];
};

WALKER_INLINE void window_begin(struct window *window)
{
    window->last = window->start = window->size = window->has_served = 0;
}

/* As walker_load. `most` is a constant multiple of 8, up to WINDOW_MAX_LOAD, that `size` suits. */
WALKER_INLINE bool window_load(struct walker *walker, struct window *window, __u64 address,
                               __u64 size, __u64 most)
{
    __u64 distance = address - window->last + WINDOW_BLOCK / 2;
    window->last = address;
    if (address % 8 || size > most)
        return walker_load(walker, address, size);
    __u64 offset = address - window->start;
    bool had_served = window->has_served;
    window->has_served = true;
    if (offset >= WINDOW_BLOCK || offset + size > window->size) {
        window->has_served = false;
        if (distance > WINDOW_BLOCK && !had_served)
            return walker_load(walker, address, size);
        offset = address % WINDOW_BLOCK;
        window->start = address - offset;
        window->size = 0;
        /* The next page may be absent, so only an object that reaches into it is read there. */
        __u64 wanted = WINDOW_PAGE - window->start % WINDOW_PAGE;
        wanted =
            walker_at_most(offset + size > wanted ? offset + size : wanted, sizeof(window->words));
        if (!walker_read(walker, window->words, wanted, window->start))
            return false;
        window->size = wanted;
    }
    __builtin_memcpy(__builtin_assume_aligned(&walker->object[0], 8),
                     &window->words[walker_at_most(offset / 8, WINDOW_BLOCK / 8)], most);
    return true;
}
