/* Reports the arguments of a target's exec, since it may be gone before /proc could be read. */
#pragma once

#include "core/ring.h"
#include "core/target.h"

/* Of arguments that are longer than `room`, reads the first half of that many, and the last. */
static __always_inline long read_arguments(char *to, const char *from, __u64 length, __u64 room)
{
    if (length <= room)
        return bpf_probe_read_user(to, at_most(length, room), from);
    return bpf_probe_read_user(to, room / 2, from) |
           bpf_probe_read_user(to + room / 2, room / 2, from + length - room / 2);
}

/*
 * Builds the record in the ring itself, so that no CPU needs a space of its own for it. The size of
 * such a record must be a constant, so there is a function for each. It returns whether it sent
 * one.
 */
#define DEFINE_SENDER(room)                                                                     \
    GLOBAL int send_arguments_in_##room(__u32 pid, __u32 slots, __u64 start, __u64 length)      \
    {                                                                                           \
        __u32 cpu = bpf_get_smp_processor_id();                                                 \
        void *ring = bpf_map_lookup_elem(&rings, &cpu);                                         \
        if (!ring)                                                                              \
            return false;                                                                       \
        const __u64 size = sizeof(struct rs_arguments) + (room);                                \
        __u64 flags = ring_wake_flags(ring, size, false);                                       \
        struct rs_arguments *record = bpf_ringbuf_reserve(ring, size, 0);                       \
        if (!record)                                                                            \
            return false;                                                                       \
        record->header = (struct rs_record){                                                    \
            .type = RS_RECORD_ARGUMENTS, .size = size, .pid = pid, .time = bpf_ktime_get_ns()}; \
        record->slots = slots;                                                                  \
        record->length = length;                                                                \
        bpf_get_current_comm(record->name, sizeof(record->name));                               \
        if (read_arguments(record->text, (const char *)start, length, room)) {                  \
            bpf_ringbuf_discard(record, flags);                                                 \
            return false;                                                                       \
        }                                                                                       \
        bpf_ringbuf_submit(record, flags);                                                      \
        return true;                                                                            \
    }

DEFINE_SENDER(256)
DEFINE_SENDER(1024)
DEFINE_SENDER(4096)
DEFINE_SENDER(16384)
_Static_assert(RS_MAX_ARGUMENTS == 16384, "the largest sender has room for them");

/*
 * Takes the least room that holds them, and cuts them to a lesser one if the ring is too full. No
 * record but the smallest takes much over a quarter of a ring, which is what wakes the recorder.
 */
static __always_inline bool send_arguments(__u32 pid, __u32 slots, __u64 start, __u64 length)
{
#define TRY_SENDER(room)                                        \
    if (length > (room) / 4 && (room) <= settings.wake_level && \
        send_arguments_in_##room(pid, slots, start, length))    \
    return true

    TRY_SENDER(16384);
    TRY_SENDER(4096);
    TRY_SENDER(1024);
    return send_arguments_in_256(pid, slots, start, length);
}

/* The new program is mapped and has not run, so its arguments are as the kernel put them. */
SEC("raw_tp/sched_process_exec")
int on_exec(void *context __attribute__((unused)))
{
    struct task_struct *task = current_task();
    __u32 pid = task_pid(task);
    __u32 slots = pid ? slots_wanting_current(pid) : 0;
    struct rs_cpu *cpu = slots ? this_cpu() : NULL;
    if (!cpu)
        return 0;
    __u64 start = BPF_CORE_READ(task, mm, arg_start);
    __u64 end = BPF_CORE_READ(task, mm, arg_end);
    writer_enter(cpu);
    bool is_sent = send_arguments(pid, slots, start, end - start);
    writer_leave(cpu);
    for (__u64 slot = 0; !is_sent && slot < RS_SLOTS; slot++)
        atomic_add(&shared.dropped[at_most(slot, RS_SLOTS - 1)][RS_RECORD_ARGUMENTS],
                   slots >> slot & 1);
    return 0;
}
