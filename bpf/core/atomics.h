/* The one atomic operation that Linux 5.10 has: an add that returns nothing. */
#pragma once

#include "core/verifier.h"

/* In assembly, since from version 20 clang gives __sync_fetch_and_add an instruction of 5.12. */
static __always_inline void atomic_add(__u64 *counter, __s64 change)
{
    asm volatile("lock *(u64 *)(%0 + 0) += %1" : : "r"(counter), "r"(change) : "memory");
}

/*
 * An add that is also a full fence. On x86-64 every add is. On arm64 only one that returns a value
 * is, and the JIT has those since Linux 5.18, which is why the floor is higher there.
 */
static __always_inline void atomic_add_fenced(__u64 *counter, __s64 change)
{
#ifdef __x86_64__
    atomic_add(counter, change);
#else
    __u64 before = __sync_fetch_and_add(counter, change);
    opaque(before);
#endif
}
