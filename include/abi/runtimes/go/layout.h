/* Where a Go process keeps things. The offsets are from its program's own type data. */
#pragma once

#include <linux/types.h>

/* A frame of Go's kind has this bit and the id of a set of labels, or else an address of code. */
#define RS_GO_LABELS (1ull << 55)

struct rs_go_code {
    __u64 start;
    __u64 size;
};

struct rs_go {
    struct rs_go_code morestack; /* with morestack_noctxt */
    struct rs_go_code schedule;
    /* A thread's `g` is at this offset from its thread pointer; or at the one that the slot has. */
    __s64 thread_local;
    __u64 thread_local_slot;
    __u16 g_m;
    __u16 g_labels;
    /* What a `g` saves when its thread leaves its stack. */
    __u16 g_sp;
    __u16 g_pc;
    __u16 g_fp;
    __u16 g_lr;
    __u16 m_g0;
    __u16 m_curg;
    __u8 labels_are_map; /* before Go 1.24; since then they are a slice */
};

/* The runtime's assembly fixes these two members of a `g` in every version. */
#define RS_GO_STACK_START 0
#define RS_GO_STACK_END 8

static inline __attribute__((always_inline)) int rs_go_code_has(const struct rs_go_code *code,
                                                                __u64 address)
{
    return address - code->start < code->size;
}
