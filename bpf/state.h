/* The settings and maps that all programs share. The loader sizes the maps. */
#pragma once

#include "abi/capture.h"
#include "kernel.h"

const volatile bool has_loop;    /* bpf_loop */
const volatile __u64 wake_level; /* bytes in a ring that wake the recorder */

struct rs_slot slots[RS_SLOTS];
__u64 untracked; /* children of targets for which `processes` had no room */

/* The recorder as the kernel sees it; set by identify_recorder. */
__u64 own_pid_namespace;
__u64 own_exec_id;
__u32 own_pid_level;

/*
 * bpf_loop, or a plain loop where the kernel lacks it. The verifier goes through every turn of
 * that, so it must be short, or do no more than call a global function.
 */
#define repeat(limit, step, context)                                           \
    do {                                                                       \
        if (has_loop)                                                          \
            bpf_loop(limit, step, context, 0);                                 \
        else                                                                   \
            _Pragma("nounroll") for (__u32 turn_ = 0; turn_ < (limit);         \
                                     turn_++) if (step(turn_, context)) break; \
    } while (0)

#define ARRAY_MAP(name, value_type, flags) \
    struct {                               \
        __uint(type, BPF_MAP_TYPE_ARRAY);  \
        __uint(map_flags, flags);          \
        __type(key, __u32);                \
        __type(value, value_type);         \
    } name SEC(".maps")

#define HASH_MAP(name, key_type, value_type) \
    struct {                                 \
        __uint(type, BPF_MAP_TYPE_HASH);     \
        __type(key, key_type);               \
        __type(value, value_type);           \
    } name SEC(".maps")

ARRAY_MAP(cpus, struct rs_cpu, BPF_F_MMAPABLE);
HASH_MAP(processes, __u32, struct rs_process); /* by PID in the recorder's namespace */

struct ring {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __type(key, __u32);
    __array(values, struct ring);
} rings SEC(".maps");

/*
 * Call before reading a gate or the clock. The add returns a value, which makes it a full fence on
 * every architecture; so a recorder that sees no writer knows that later records have later times.
 */
static __always_inline void writer_enter(struct rs_cpu *cpu)
{
    __u64 before = __sync_fetch_and_add(&cpu->in_flight, 1);
    opaque(before);
}

static __always_inline void writer_leave(struct rs_cpu *cpu)
{
    __u64 before = __sync_fetch_and_add(&cpu->in_flight, -1);
    opaque(before);
}

/* Returns whether the record fitted. */
static __always_inline bool ring_send(__u32 cpu, void *record, __u64 size, bool urgent)
{
    void *ring = bpf_map_lookup_elem(&rings, &cpu);
    if (!ring)
        return false;
    __u64 used = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
    bool wake = urgent || (used < wake_level && used + size + BPF_RINGBUF_HDR_SZ >= wake_level);
    return !bpf_ringbuf_output(ring, record, size, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}
