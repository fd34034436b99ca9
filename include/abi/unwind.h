/*
 * The tables that the recorder writes and the in-kernel stack walk reads.
 *
 * A process has an rs_table, which names a run of rs_mappings; each of those names a run of
 * rs_rows. Only the recorder writes them, and never while a table refers to them.
 */
#pragma once

#include <linux/types.h>

#include "abi/registers.h"

#define RS_MAX_USER_FRAMES 1024
/* A frame of a runtime may take two words, beside the native frame that it replaces. */
#define RS_MAX_USER_WORDS (3 * RS_MAX_USER_FRAMES)

/* Why a walk ended. */
enum rs_stop {
    RS_STOP_NONE, /* it has not */
    RS_STOP_WHOLE,
    RS_STOP_NO_STACK,    /* a kernel thread, or a process in exec or exit */
    RS_STOP_NO_TABLE,    /* the kernel has no rows for this code yet */
    RS_STOP_STALE_TABLE, /* code was unmapped after the table was made */
    RS_STOP_COMPLEX_RULE,
    RS_STOP_NO_UNWIND_DATA,
    RS_STOP_UNREADABLE,
    RS_STOP_BAD_FRAME,
    RS_STOP_TOO_DEEP,
    RS_STOP_32_BIT,
    RS_STOP_SENT_EARLIER, /* a wait whose stack is in a record of its own */
    RS_STOP_STORM,        /* a wait whose stack was not worth such a record */
    /* Only user space finds these. */
    RS_STOP_COPY_ENDED,
    RS_STOP_NOT_CODE,
    RS_STOP_FILE_GONE,
    RS_STOP_CODE_REPLACED,
    RS_STOP_MAPPINGS_LOST,
    RS_STOP_NOT_CAPTURED,
    RS_STOP_COUNT,
};

/* How to get from a frame to its caller. CFA is the caller's stack pointer. */
enum rs_rule_kind {
    RS_RULE_NO_DATA,       /* no unwind data covers this address */
    RS_RULE_SP,            /* CFA = sp + offset */
    RS_RULE_FP,            /* CFA = fp + offset */
    RS_RULE_SP_INDIRECT,   /* CFA = *(sp + offset) + one word */
    RS_RULE_FP_INDIRECT,   /* CFA = *(fp - offset), and the caller's fp is at *fp */
    RS_RULE_PLT,           /* a 16-byte stub that has pushed a word once it is `offset` bytes in */
    RS_RULE_SIGNAL,        /* the kernel's signal frame is at sp */
    RS_RULE_OUTERMOST,     /* there is no caller */
    RS_RULE_COMPLEX,       /* takes full CFI */
    RS_RULE_FRAME_POINTER, /* follow the frame pointer, with checks */
    RS_RULE_NO_TABLE,      /* the result of a failed lookup; never in a row */
    /*
     * A switch of stacks, as when Go calls C. At sp + offset are a depth and the address of the old
     * stack's descriptor. The old stack pointer is that far below the end which the descriptor has.
     */
    RS_RULE_SAVED_DEPTH,
    RS_RULE_REGISTER, /* CFA = another register + offset; the walk has those only for the leaf */
    RS_RULE_STORED,   /* CFA = *(sp or fp + offset) + some words */
    /* Only for whole mappings of generated code. See abi/learned.h. */
    RS_RULE_GENERATED, /* each frame needs a learned rule */
    RS_RULE_FRAMED,    /* it has a frame pointer at each call, so only a leaf may need one */
};

/*
 * A flag in a row whose unwind data may be false (CFI_DOUBTED). A learned rule comes first. Without
 * one a leaf is left by the row all the same, and the recorder checks that afterwards.
 */
#define RS_RULE_DOUBTED 0x80000000u

/* The rest of a rule is laid out in the architecture's header. */
#define RS_RULE_KIND(rule) ((rule) & 0xfu)

/* Holds from `start` to the next row's. A file's first row starts at 0. */
struct rs_row {
    __u32 start;
    __u32 rule;
};

/* Generated code has no rows, and its one rule is in `first_row`. */
struct rs_mapping {
    __u64 start;
    __u64 end;
    __u64 row_base; /* the address in the process of a row whose start is 0 */
    __u64 to_place; /* added to an address, gives its place as in abi/learned.h */
    __u32 first_row;
    __u32 row_count;
};

struct rs_table {
    __u64 image; /* as in rs_stack_event */
    __u64 time;  /* the mappings are those of this instant */
    __u32 id;    /* never 0, and new for each table: it keys the rule cache */
    __u32 first_mapping;
    __u32 mapping_count;
    __u32 has_framed_code; /* its mappings of generated code are RS_RULE_FRAMED */
};

/* Code that a runtime steps through by itself. See abi/runtimes/stepper.h. */
struct rs_code_range {
    __u64 start;
    __u64 size;
};

#define rs_code_range_has(range, address) ((address) - (range).start < (range).size)

/* Entry code, often without unwind data, only aligns the stack that it was given. */
#define RS_AT_STACK_TOP(sp, top) ((top) - (sp) <= 16)
