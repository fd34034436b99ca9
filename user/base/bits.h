/* Small sets as the bits of a word. No state. */
#pragma once

#include <stdint.h>

/* Declares `index`, and gives it the number of each bit that is set, from the lowest. */
#define for_each_bit(index, set)          \
    for (uint64_t rest_ = (set), (index); \
         rest_ && ((index) = (uint64_t)__builtin_ctzll(rest_), 1); rest_ &= rest_ - 1)
