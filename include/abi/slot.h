/*
 * A recording's settings in the kernel. Each recording owns a slot. Slots share the programs, the
 * rings and the unwind tables.
 */
#pragma once

#include <linux/types.h>

#define RS_SLOTS 16
#define RS_EVENTS 8         /* the perf events that one slot may sample */
#define RS_SLOT_THREADS 512 /* that one slot may name; a power of two */

enum rs_scope {
    RS_SCOPE_PROCESSES, /* those with the slot's bit in rs_process, which children inherit */
    RS_SCOPE_COMMAND,   /* the same, but not the recorder's child before its exec */
    RS_SCOPE_CGROUP,
    RS_SCOPE_ALL,
};

enum rs_unwind {
    RS_UNWIND_AUTO,
    RS_UNWIND_USER,
    RS_UNWIND_FP,
};

struct rs_cgroup {
    __u64 id;
    __u32 hierarchy; /* 0 is cgroup v2 */
    __u32 reserved;
};

struct rs_slot {
    __u32 open; /* the gate */
    __u8 scope;
    __u8 unwind;
    __u8 in_use; /* deaths are reported even while the gate is closed */
    __u8 no_inherit;
    struct rs_cgroup cgroup;
    /* If not 0, only the threads in rs_shared.named_threads that started before this time. */
    __u64 threads_named_at;
    __u32 has_user; /* only the threads whose real user is `uid` */
    __u32 uid;
};
