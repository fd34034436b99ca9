/*
 * Finds a frame's caller from instructions alone. It keeps no state, and borrows its arguments.
 *
 * The first way is to follow the code to a return (path.c), and then to go back along that path,
 * undoing each instruction (backward.c). For example, from the `ret` upwards:
 *
 *                           the return address is at
 *     sub   $4096, %rsp     rbx + 8
 *     mov   %rbx, %rsp      rbx + 8
 *     pop   %rbx            rsp + 8
 *     ret                   rsp
 *
 * That needs no symbol, and holds in prologues, epilogues and realigned frames. It goes wrong only
 * if the path passes a call that never returns, so each call on it is checked (calls.c). Code that
 * shows no return is followed from where its function begins instead (forward.c, entries.c).
 *
 * Calls are taken to keep to the ABI. Instructions are the target's, so every search is bounded.
 */
#pragma once

#include "base/buffer.h"
#include "unwind/cfi.h"
#include "unwind/flow/instruction.h"

/* Effort is counted in decoded instructions. This is the most that one flow_find takes. */
#define FLOW_MAX_EFFORT 250000

static inline void flow_spend(uint32_t *effort, uint32_t units)
{
    *effort -= MIN(*effort, units);
}

struct flow_code {
    void *context;
    /* Returns whether all of `size` could be read. It may spend effort too. */
    bool (*read)(void *context, uint64_t address, void *bytes, size_t size);
    /*
     * May be NULL. Where the function at the address is entered, and its name; or 0, also for a
     * part such as NAME.cold, where the frame is already made.
     */
    uint64_t (*symbol)(void *context, uint64_t address, struct buffer *name);
};

struct flow_dispatch;

struct flow_query {
    uint64_t pc;
    bool interrupted; /* `pc` is about to run; otherwise it is a return address */
    uint64_t sp;      /* or 0 if it is not known. Only its alignment is used */
    uint64_t start;   /* of the function, or 0 to ask for a symbol */

    bool is_generated;
    bool lacks_fp;                        /* so a rule must do without the frame pointer */
    const struct flow_dispatch *dispatch; /* if generated code may end in one; else NULL */
};

/* Where one of the caller's registers is. A negative place is an offset from the CFA. */
enum {
    FLOW_PLACE_SAME = 0,
    FLOW_PLACE_REGISTER = 1, /* plus its number */
    FLOW_PLACE_ABOVE = 64,   /* plus an offset from the CFA, which is in the caller's frame */
    FLOW_PLACE_LOST = INT32_MIN,
};

/* A row of CFI, in little room. */
struct flow_rule {
    uint8_t base;
    bool is_stored; /* the CFA is *(base + offset) + addend, rather than base + offset */
    bool is_least;  /* the caller's stack pointer may be higher than the CFA */
    bool is_found : 1;
    bool is_sure : 1; /* it comes from a way out of the function that has no guess on it */
    int32_t offset;
    int32_t addend;
    int32_t places[FLOW_KEPT_COUNT];
};

/*
 * A threaded interpreter goes from one operation to the next by a jump to an address that it loads
 * by way of one register. Its JIT's code is entered and left by the same jump. Such code has
 * neither a prologue nor a return, but at the jump it has the interpreter's frame.
 */
struct flow_dispatch {
    uint8_t base;
    struct flow_rule rule; /* at the jump. Not `is_found` if there is no such interpreter */
};

struct flow_span {
    uint64_t start;
    uint32_t size;
    uint32_t rule; /* as in abi/unwind.h */
    uint32_t hash; /* of the whole flow_rule */
};

#define FLOW_WITNESS_SIZE 64

/* Compact rules for the kernel. */
struct flow_lesson {
    const struct flow_span *spans;
    size_t count;
    uint64_t witness; /* where the epilogue or prologue that they follow from starts; or 0 */
};

struct flow_result {
    struct flow_rule rule;
    /* The compact rule of each instruction that was on the way, the one asked about included. */
    ARRAY(struct flow_span) spans;
    uint64_t witness;
};

/*
 * Returns result->rule.is_found. Takes the instructions that it decodes off `effort`, and gives up
 * at 0. Deinit is needed either way.
 */
bool flow_find(const struct flow_code *code, const struct flow_query *query, uint32_t *effort,
               struct flow_result *result);
void flow_result_deinit(struct flow_result *result);

static inline struct flow_lesson flow_result_lesson(const struct flow_result *result)
{
    return (struct flow_lesson){result->spans.items, result->spans.count, result->witness};
}

/* Follows an interpreter's loop from its entry to its first jump by way of that register. */
bool flow_find_dispatch(const struct flow_code *code, uint64_t entry, unsigned base,
                        struct flow_dispatch *dispatch);

uint32_t flow_rule_hash(const struct flow_rule *rule);
/* Sets all of `row` but its range. */
void flow_rule_row(const struct flow_rule *rule, struct cfi_row *row);
uint32_t flow_rule_compact(const struct flow_rule *rule);

/*
 * Whether the code is within one call of leaving on a stack pointer that it has computed, as
 * __builtin_eh_return does; or has just taken that stack pointer.
 */
bool flow_nears_new_stack(const struct flow_code *code, uint64_t pc, uint32_t *effort);

/*
 * Whether the code at `pc` is in the child's part of clone: it comes soon after a system call, and
 * goes on to end the thread, with at most one call on the way.
 */
bool flow_ends_new_thread(const struct flow_code *code, uint64_t pc);

/* Whether the code at `pc` goes straight to a call that never returns, as of _exit. */
bool flow_only_exits(const struct flow_code *code, uint64_t pc, uint32_t *effort);

/*
 * Whether the code from `pc` on soon uses the frame pointer for a local within `size` bytes below
 * it, or to undo its frame.
 */
bool flow_uses_frame_pointer(const struct flow_code *code, uint64_t pc, uint64_t size,
                             uint32_t *effort);

/*
 * How far below its CFA the function has the stack pointer at its first call, leaving out what it
 * allocates by a variable size or in a loop; or 0.
 */
uint64_t flow_opening_size(const struct flow_code *code, struct address_range function,
                           uint32_t *effort);

/* The call that returns to `pc`. Where several encodings fit, a direct call comes first. */
bool flow_call_before(const struct flow_code *code, uint64_t pc, struct instruction *call);
