/* The settings and maps that all programs share. The loader sizes the maps. */
#pragma once

#include "abi/shared.h"
#include "atomics.h"
#include "kernel.h"

#define TEXT(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

SEC(RS_SETTINGS_SECTION)
const volatile struct rs_settings settings = {
    .compiler = VERSION_TEXT(__clang_major__, __clang_minor__, __clang_patchlevel__)};

/* The only variable, since the recorder takes all of .bss for this struct. */
struct rs_shared shared;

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

static __always_inline struct rs_cpu *this_cpu(void)
{
    __u32 number = bpf_get_smp_processor_id();
    return bpf_map_lookup_elem(&cpus, &number);
}

static __always_inline bool gate_is_open(__u64 slot)
{
    return *(volatile __u32 *)&shared.slots[slot].open;
}

/*
 * Call before reading a gate or the clock. The fence pairs with the recorder's load of the count:
 * a recorder that sees no writer knows that later records have later times.
 */
static __always_inline void writer_enter(struct rs_cpu *cpu)
{
    atomic_add_fenced(&cpu->in_flight, 1);
}

static __always_inline void writer_leave(struct rs_cpu *cpu)
{
    atomic_add_fenced(&cpu->in_flight, -1);
}

/* Returns whether the record fitted. */
static __always_inline bool ring_send(__u32 cpu, void *record, __u64 size, bool urgent)
{
    void *ring = bpf_map_lookup_elem(&rings, &cpu);
    if (!ring)
        return false;
    __u64 used = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
    bool wake = urgent || (used < settings.wake_level &&
                           used + size + BPF_RINGBUF_HDR_SZ >= settings.wake_level);
    return !bpf_ringbuf_output(ring, record, size, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}
