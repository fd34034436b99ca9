/*
 * Writing to the rings. A writer enters, looks at its slot's gate, reads the clock, sends and
 * leaves. Writers on one CPU may nest, and may be preempted in between.
 */
#pragma once

#include "core/state.h"

struct ring {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __type(key, __u32);
    __array(values, struct ring);
} rings SEC(".maps");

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

/* The flags for a record that is about to be added. The one that passes the wake level wakes. */
static __always_inline __u64 ring_wake_flags(void *ring, __u64 size, bool wakes)
{
    __u64 used = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
    bool fills =
        used < settings.wake_level && used + size + BPF_RINGBUF_HDR_SZ >= settings.wake_level;
    return wakes || fills ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}

/* `size` must have a bound that the verifier knows. Returns whether the record fitted. */
static __always_inline bool ring_send_on(__u32 cpu, struct rs_record *record, __u64 size,
                                         bool wakes)
{
    void *ring = bpf_map_lookup_elem(&rings, &cpu);
    if (!ring)
        return false;
    record->size = size;
    return !bpf_ringbuf_output(ring, record, size, ring_wake_flags(ring, size, wakes));
}

static __always_inline bool ring_send(struct rs_record *record, __u64 size, bool wakes)
{
    return ring_send_on(bpf_get_smp_processor_id(), record, size, wakes);
}

/* Has the recorder's control thread look at its state. */
static __always_inline void ring_wake_recorder(__u32 cpu)
{
    struct rs_record record = {.type = RS_RECORD_WAKE};
    ring_send_on(cpu, &record, sizeof(record), true);
}

/*
 * Counts a record that was not sent. Only a source whose programs never nest can number its records
 * in time order and leave a gap instead; this count is exact for any source.
 */
static __always_inline void count_dropped(__u64 slot, enum rs_record_type type)
{
    atomic_add(&shared.dropped[at_most(slot, RS_SLOTS - 1)][type], 1);
}
