/*
 * What other tools' uprobes have done to a thread, as BPF reads it from the kernel.
 *
 * A return probe replaces a function's return address with that of a trampoline, and the kernel
 * keeps the true one in a list of the thread's. The list may also have calls that longjmp has left,
 * so an entry is found by its stack pointer, and never by its place in the list.
 */
#pragma once

#include <linux/types.h>

#define RS_MAX_PROBED_RETURNS 64 /* the kernel's limit */
#define RS_PROBE_PAGE_SIZE 4096u

struct rs_probed_return {
    __u64 stack; /* the stack pointer at the function's first instruction */
    __u64 address;
};

/* Why the pc and the stack pointer may not belong together. The recorder settles that. */
enum rs_probe_moment {
    RS_PROBE_SETTLED,
    RS_PROBE_UNREAD,    /* in a listing: the thread's memory would tell; see abi/probe_moment.h */
    RS_PROBE_IN_PAGE,   /* the pc is in rs_probes.page */
    RS_PROBE_RETURNING, /* the kernel may be halfway through a probed return */
    RS_PROBE_AT_BREAKPOINT,    /* x86-64: in the kernel, with the byte of a breakpoint at the pc */
    RS_PROBE_AFTER_BREAKPOINT, /* x86-64: in the kernel, with that byte before the pc */
    RS_PROBE_BEFORE_CALL,      /* x86-64: the pc is in the middle of RS_PROBE_LONG_CALL */
    RS_PROBE_IN_CALLED_PAGE,   /* x86-64: the pc is in "[uprobes-trampoline]" */
    RS_PROBE_CALLING,          /* x86-64: the kernel may be halfway through a call */
    RS_PROBE_JUMPING,          /* x86-64: in the kernel, a jump's length after a breakpoint */
};

/* All 0 for a thread that has never met a probe. */
struct rs_probes {
    /* "[uprobes]": the trampoline, and then probed instructions that are stepped. May be 0. */
    __u64 page;
    __u32 return_count; /* of the rs_probed_returns that go with it, newest first */
    __u32 moment;       /* enum rs_probe_moment */
};

static inline __attribute__((always_inline)) int rs_in_probe_page(const struct rs_probes *probes,
                                                                  __u64 address)
{
    return probes->page && address - probes->page < RS_PROBE_PAGE_SIZE;
}
