/* A recording's slot: its settings, its gate, its targets and its counters. */
#include <errno.h>
#include <stdatomic.h>

#include "kernel/internal.h"
#include "os/clock.h"

/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes through it */
static void store_bit(uint32_t *slots, unsigned slot, bool value)
{
    __atomic_store_n(slots, (*slots & ~(1u << slot)) | (uint32_t)value << slot, __ATOMIC_SEQ_CST);
}

void kernel_configure_slot(struct kernel *kernel, unsigned slot, const struct rs_slot *settings)
{
    struct rs_slot closed = *settings;
    closed.open = false;
    closed.in_use = true;
    kernel->bpf.shared->slots[slot] = closed;
    store_bit(&kernel->bpf.shared->uninherited_slots, slot, settings->no_inherit);
    store_bit(&kernel->bpf.shared->user_slots, slot, settings->has_user);
}

void kernel_name_threads(struct kernel *kernel, unsigned slot, const pid_t *tids, size_t count)
{
    for (size_t i = 0; count && i < RS_SLOT_THREADS; i++)
        kernel->bpf.shared->named_threads[slot][i] = (uint32_t)tids[MIN(i, count - 1)];
}

void kernel_choose_cpus(struct kernel *kernel, unsigned slot, const struct cpus *cpus)
{
    for (unsigned cpu = 0; cpu < kernel->cpu_count; cpu++)
        store_bit(&kernel->cpus[cpu].absent_slots, slot, !cpus_has(cpus, cpu));
}

void kernel_clear_slot(struct kernel *kernel, unsigned slot)
{
    kernel->bpf.shared->slots[slot] = (struct rs_slot){0};
    kernel_remove_targets(kernel, slot);
    memset(kernel->bpf.shared->dropped[slot], 0, sizeof(kernel->bpf.shared->dropped[slot]));
    for (unsigned cpu = 0; cpu < kernel->cpu_count; cpu++)
        kernel->cpus[cpu].samples[slot] = (struct rs_counter){0};
}

void kernel_set_gate(struct kernel *kernel, unsigned slot, bool open)
{
    __atomic_store_n(&kernel->bpf.shared->slots[slot].open, open, __ATOMIC_SEQ_CST);
}

int kernel_await_writers(const struct kernel *kernel, uint64_t timeout)
{
    uint64_t deadline = clock_now() + timeout;
    /* A writer that enters later sees the gate closed, so one look at each CPU will do. */
    for (unsigned cpu = 0; cpu < kernel->cpu_count; cpu++) {
        while (__atomic_load_n(&kernel->cpus[cpu].in_flight, __ATOMIC_SEQ_CST)) {
            if (clock_now() > deadline)
                return -ETIMEDOUT;
            clock_sleep(20000);
        }
    }
    return 0;
}

static struct rs_process find_process(const struct kernel *kernel, pid_t pid)
{
    struct rs_process process = {0};
    bpf_map_lookup_elem(bpf_map__fd(kernel->bpf.maps.processes), &pid, &process);
    return process;
}

static int change_slots(const struct kernel *kernel, struct rs_slots_change change)
{
    int status = program_run(kernel->bpf.progs.change_slots, &change, sizeof(change));
    return status == -EPROTO ? -E2BIG : status;
}

int kernel_add_target(struct kernel *kernel, uint32_t slots, pid_t pid)
{
    return change_slots(kernel, (struct rs_slots_change){.pid = (uint64_t)pid, .added = slots});
}

void kernel_remove_targets(struct kernel *kernel, unsigned slot)
{
    int map = bpf_map__fd(kernel->bpf.maps.processes);
    /* A child born during a pass may inherit the bit, so pass again until one finds nothing. */
    for (bool found = true; found;) {
        found = false;
        pid_t pid;
        for (pid_t *previous = NULL; bpf_map_get_next_key(map, previous, &pid) == 0;
             previous = &pid) {
            struct rs_slots_change change = {.pid = (uint64_t)pid, .removed = 1u << slot};
            if (find_process(kernel, pid).slots & change.removed)
                found |= change_slots(kernel, change) == 0;
        }
    }
}

uint32_t kernel_target_slots(const struct kernel *kernel, pid_t pid)
{
    return find_process(kernel, pid).slots;
}

struct rs_counter kernel_counter(const struct kernel *kernel, unsigned slot, unsigned cpu)
{
    const struct rs_counter *live = &kernel->cpus[cpu].samples[slot];
    struct rs_counter counter;
    counter.dropped = __atomic_load_n(&live->dropped, __ATOMIC_ACQUIRE);
    counter.taken = __atomic_load_n(&live->taken, __ATOMIC_ACQUIRE);
    return counter;
}

uint64_t kernel_take_dropped(struct kernel *kernel, unsigned slot, enum rs_record_type type)
{
    return __atomic_exchange_n(&kernel->bpf.shared->dropped[slot][type], 0, __ATOMIC_RELAXED);
}

uint64_t kernel_lost_moves(const struct kernel *kernel)
{
    return __atomic_load_n(&kernel->bpf.shared->lost_moves, __ATOMIC_RELAXED);
}

uint64_t kernel_untracked(const struct kernel *kernel)
{
    return __atomic_load_n(&kernel->bpf.shared->untracked, __ATOMIC_RELAXED);
}
