/* The user registers of the architecture that we are built for, in DWARF order. */
#pragma once

/* A test may define this, to run arm64's unwinder on another machine. */
#if defined(__aarch64__) && !defined(RS_AARCH64)
#define RS_AARCH64 1
#endif

#if defined(RS_AARCH64)
#include "abi/aarch64.h"
#elif defined(__x86_64__)
#include "abi/x86_64.h"
#else
#error "Ringside does not support this architecture"
#endif

#include <linux/types.h>

struct rs_registers {
    __u64 value[RS_REG_COUNT];
    __u64 known; /* one bit for each */
};

#define RS_REG_BIT(number) (1ull << (number))
#define RS_REGS_ALL (RS_REG_BIT(RS_REG_COUNT) - 1)
