/*
 * Keeps the compiler from removing what the verifier must see.
 *
 * The compiler knows more than the verifier does: what a global function returns, and the range of
 * a value that went through memory. It drops each test that this knowledge makes needless, and
 * each release of clang finds more. So a bound that the verifier needs is never a test in plain C.
 * An index or a size goes through at_most, a global function is declared GLOBAL, and a callback of
 * bpf_loop comes from DEFINE_LOOP.
 */
#pragma once

#include <linux/types.h>

#include <bpf/bpf_helpers.h>

/*
 * A function that the verifier checks once, on its own, and that takes and returns only numbers.
 * Being weak, it might be replaced at linking, so the compiler assumes nothing about its result or
 * about which arguments it uses. Nor does the verifier.
 */
#define GLOBAL __attribute__((noinline, weak))

/* Makes the compiler forget what it knows of a variable. */
#define opaque(variable) asm volatile("" : "+r"(variable))

/* The lesser of the two, in a form that the compiler cannot move away from the value's use. */
#define at_most(value, limit)                                                       \
    ({                                                                              \
        __u64 bounded_ = (value);                                                   \
        asm volatile("if %0 <= %1 goto +1; %0 = %1" : "+r"(bounded_) : "i"(limit)); \
        bounded_;                                                                   \
    })

/*
 * Defines name(context), which calls step(turn, context) until that returns true, at most `limit`
 * times. The basic tier has no bpf_loop, so the verifier goes through every turn, and some
 * verifiers go through a callback many times as well: a step must have few paths, and leave the
 * rest to a global function. The opaque counter keeps the plain loop from being unrolled.
 */
#ifdef RS_BASIC
#define DEFINE_LOOP(name, limit, step, context_type)       \
    static __always_inline void name(context_type context) \
    {                                                      \
        for (__u64 turn = 0; turn < (limit); turn++) {     \
            opaque(turn);                                  \
            if (step(turn, context))                       \
                break;                                     \
        }                                                  \
    }
#else
#define DEFINE_LOOP(name, limit, step, context_type)             \
    static long name##_turn(__u64 turn, void *context)           \
    {                                                            \
        return at_most(step(turn, *(context_type *)context), 1); \
    }                                                            \
    static __always_inline void name(context_type context)       \
    {                                                            \
        bpf_loop(limit, name##_turn, &context, 0);               \
    }
#endif

/*
 * DEFINE_LOOP for a loop of hundreds of turns, whose step takes only a scratch's index. The basic
 * tier makes it a loop of rounds, so that the verifier follows few turns of either. It may then
 * call `step` up to LOOP_ROUND - 1 more times than `limit`.
 */
#define LOOP_ROUND 16
#ifdef RS_BASIC
#define DEFINE_LONG_LOOP(name, limit, step)               \
    GLOBAL int name##_round(__u32 index)                  \
    {                                                     \
        for (__u64 turn = 0; turn < LOOP_ROUND; turn++) { \
            opaque(turn);                                 \
            if (step(index))                              \
                return true;                              \
        }                                                 \
        return false;                                     \
    }                                                     \
    DEFINE_INDEX_LOOP(name, ((limit) + LOOP_ROUND - 1) / LOOP_ROUND, name##_round)
#else
#define DEFINE_LONG_LOOP DEFINE_INDEX_LOOP
#endif

#define DEFINE_INDEX_LOOP(name, limit, step)                                                 \
    static __always_inline bool name##_step(__u64 turn __attribute__((unused)), __u32 index) \
    {                                                                                        \
        return step(index);                                                                  \
    }                                                                                        \
    DEFINE_LOOP(name, limit, name##_step, __u32)

/* One load. For a cast of a byte's address, clang would load the eight bytes one by one. */
static __always_inline __u64 load_word(const void *address)
{
    return *(const __u64 *)address;
}
