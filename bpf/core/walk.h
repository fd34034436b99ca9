/*
 * The stack walk, one frame a call.
 *
 * It meets the world only through the functions declared here, which the including file
 * defines. So the same source runs in the kernel and, against libdw, in the unit tests.
 */
#pragma once

#include <stdbool.h>

#include "abi/registers.h"
#include "abi/unwind.h"

struct walk {
    __u64 pc;
    __u64 sp;
    __u64 fp;
    __u64 stack_top;   /* the stack pointer with which the program started */
    __u32 interrupted; /* pc is an instruction about to run, not a return address */
    __u32 depth;
    bool is_framed; /* the leaf is in code of RS_RULE_FRAMED, and has made its frame */
#ifdef RS_AARCH64
    __u64 lr; /* only while interrupted */
    __u64 code_mask;
    bool sp_is_least; /* the real one may be higher */
#endif
};

struct scratch;
static bool walk_read(struct scratch *scratch, __u64 address, __u64 *word);
static __u32 walk_find_rule(struct scratch *scratch, __u64 address);
static void walk_emit(struct scratch *scratch, __u32 depth, __u64 address);

/* No function has a frame pointer this far from its stack pointer. */
#define WALK_MAX_FRAME (8ull << 20)

#ifdef RS_AARCH64
#include "arch/aarch64_step.h"
#else
#include "arch/x86_64_step.h"
#endif

/*
 * Emits the current frame and moves to its caller. Returns RS_STOP_NONE while there is more.
 * After a stop, the registers are still those of the last frame emitted.
 */
static inline __attribute__((always_inline)) enum rs_stop walk_step(struct scratch *scratch,
                                                                    struct walk *walk)
{
    if (walk->depth >= RS_MAX_USER_FRAMES)
        return RS_STOP_TOO_DEEP;
    /* A return address may be the first byte of the next function; the call is just before it. */
    __u64 address = walk->pc - (walk->interrupted ? 0 : 1);
    __u32 rule = walk_find_rule(scratch, address);
    walk_emit(scratch, walk->depth, RS_RULE_KIND(rule) == RS_RULE_SIGNAL ? walk->pc : address);
    walk->depth++;

    switch (RS_RULE_KIND(rule)) {
    case RS_RULE_OUTERMOST:
        return RS_STOP_WHOLE;
    case RS_RULE_NO_TABLE:
        return RS_STOP_NO_TABLE;
    case RS_RULE_COMPLEX:
        return RS_STOP_COMPLEX_RULE;
    case RS_RULE_NO_DATA:
        return RS_AT_STACK_TOP(walk->sp, walk->stack_top) ? RS_STOP_WHOLE : RS_STOP_NO_UNWIND_DATA;
    default:
        return arch_step(scratch, walk, rule);
    }
}
