/*
 * MIN and MAX, and the C library's `howmany` and `roundup`. Include this in place of <sys/param.h>,
 * whose MIN and MAX evaluate an argument twice: with a clock or an atomic, the result can then be
 * past the bound that it was just compared with. These cannot stand in a constant expression.
 */
#pragma once

#include <sys/param.h>

#undef MIN
#undef MAX

#define MIN(a, b) NUMBERS_PICK(a, <, b, __COUNTER__)
#define MAX(a, b) NUMBERS_PICK(a, >, b, __COUNTER__)

/* The serial number keeps the names of nested uses apart. */
#define NUMBERS_PICK(a, beats, b, serial) NUMBERS_PICK_NAMED(a, beats, b, serial)
#define NUMBERS_PICK_NAMED(a, beats, b, serial)                              \
    ({                                                                       \
        __typeof__(1 ? (a) : (b)) first##serial = (a), second##serial = (b); \
        first##serial beats second##serial ? first##serial : second##serial; \
    })
