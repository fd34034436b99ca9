#include "kernel/presence.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>

#include "kernel/internal.h"

static pthread_mutex_t *lock_of(struct kernel *kernel, unsigned cpu)
{
    return &kernel->rings[cpu].presence.lock;
}

uint64_t kernel_cpu_plugged_at(const struct kernel *kernel, unsigned cpu)
{
    return __atomic_load_n(&kernel->cpus[cpu].plugged_at, __ATOMIC_ACQUIRE);
}

void kernel_set_sideband(struct kernel *kernel, unsigned cpu, int sideband)
{
    struct presence *presence = &kernel->rings[cpu].presence;
    pthread_mutex_lock(lock_of(kernel, cpu));
    presence->sideband = sideband;
    presence->stay = sideband < 0 ? 0 : ++presence->arrivals;
    pthread_mutex_unlock(lock_of(kernel, cpu));
}

int presence_adopt_timer(struct kernel *kernel, unsigned cpu, int timer)
{
    const struct presence *presence = &kernel->rings[cpu].presence;
    pthread_mutex_lock(lock_of(kernel, cpu));
    int status = !presence->stay                                               ? -ENODEV
                 : ioctl(timer, PERF_EVENT_IOC_SET_OUTPUT, presence->sideband) ? -errno
                                                                               : 0;
    pthread_mutex_unlock(lock_of(kernel, cpu));
    return status;
}

int kernel_slot_of_timer(const struct kernel *kernel, unsigned cpu, uint64_t id)
{
    for (int slot = 0; slot < RS_SLOTS; slot++)
        if (__atomic_load_n(&kernel->cpus[cpu].timer_ids[slot], __ATOMIC_RELAXED) == id)
            return slot;
    return -1;
}
