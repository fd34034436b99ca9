#include "kernel/cpu_state.h"

#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>

#include "kernel/internal.h"

static pthread_mutex_t *lock_of(struct kernel *kernel, unsigned cpu)
{
    return &kernel->rings[cpu].cpu_state.lock;
}

uint64_t kernel_cpu_plugged_at(const struct kernel *kernel, unsigned cpu)
{
    return __atomic_load_n(&kernel->cpus[cpu].plugged_at, __ATOMIC_ACQUIRE);
}

void kernel_set_sideband(struct kernel *kernel, unsigned cpu, int sideband)
{
    struct cpu_state *cpu_state = &kernel->rings[cpu].cpu_state;
    pthread_mutex_lock(lock_of(kernel, cpu));
    cpu_state->sideband = sideband;
    cpu_state->stay = sideband < 0 ? 0 : ++cpu_state->arrivals;
    pthread_mutex_unlock(lock_of(kernel, cpu));
}

unsigned kernel_cpu_stay(const struct kernel *kernel, unsigned cpu)
{
    return kernel->rings[cpu].cpu_state.stay;
}

int kernel_adopt_perf_event(struct kernel *kernel, unsigned cpu, int timer)
{
    const struct cpu_state *cpu_state = &kernel->rings[cpu].cpu_state;
    pthread_mutex_lock(lock_of(kernel, cpu));
    int status = !cpu_state->stay                                               ? -ENODEV
                 : ioctl(timer, PERF_EVENT_IOC_SET_OUTPUT, cpu_state->sideband) ? -errno
                                                                                : 0;
    pthread_mutex_unlock(lock_of(kernel, cpu));
    return status;
}
