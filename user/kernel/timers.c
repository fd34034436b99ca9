#include "kernel/timers.h"

#include <errno.h>
#include <sys/ioctl.h>

#include "base/cleanup.h"
#include "kernel/internal.h"

struct timer {
    int fd;
    struct bpf_link *link; /* owns the descriptor */
    unsigned stay;         /* of the CPU, as far as we have followed */
    bool is_spared;        /* no target has been there */
};

struct timers {
    struct kernel *kernel;
    struct timers_options options;
    bool enabled;
    struct timer on_cpu[];
};

static void mark_unarmed(struct timers *timers, unsigned cpu, bool unarmed)
{
    struct rs_cpu *state = &timers->kernel->cpus[cpu];
    uint32_t bit = 1u << timers->options.slot;
    if (unarmed)
        __atomic_fetch_or(&state->unarmed, bit, __ATOMIC_SEQ_CST);
    else
        __atomic_fetch_and(&state->unarmed, ~bit, __ATOMIC_SEQ_CST);
    __atomic_store_n(&state->visited[timers->options.slot], false, __ATOMIC_SEQ_CST);
}

static void switch_timer(const struct timers *timers, unsigned cpu)
{
    int fd = timers->on_cpu[cpu].fd;
    uint64_t id;
    if (timers->enabled && ioctl(fd, PERF_EVENT_IOC_ID, &id) == 0)
        __atomic_store_n(&timers->kernel->cpus[cpu].timer_ids[timers->options.slot], id,
                         __ATOMIC_SEQ_CST);
    ioctl(fd, timers->enabled ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

static unsigned stay_of(const struct timers *timers, unsigned cpu)
{
    return timers->kernel->rings[cpu].cpu_state.stay;
}

static int open_timer(struct timers *timers, unsigned cpu)
{
    const struct timers_options *options = &timers->options;
    /* Only the hierarchy with the perf_event controller can narrow an event. BPF filters the rest.
     */
    AUTO_CLOSE int fd = perf_open_sampling(&options->sampling, cpu, options->cgroup);
    if (fd < 0 && options->cgroup >= 0)
        fd = perf_open_sampling(&options->sampling, cpu, -1);
    if (fd < 0)
        return fd;
    int status = cpu_state_adopt_timer(timers->kernel, cpu, fd);
    if (status)
        return status;
    /* The basic tier has no cookies, and finds the slot by the timer's id. */
    LIBBPF_OPTS(bpf_perf_event_opts, attach,
                .bpf_cookie = timers->kernel->tier == KERNEL_TIER_FULL ? options->slot : 0);
    struct timer *timer = &timers->on_cpu[cpu];
    timer->link =
        bpf_program__attach_perf_event_opts(timers->kernel->bpf.progs.on_sample, fd, &attach);
    if (!timer->link)
        return -errno;
    timer->fd = TAKE_FD(fd);
    switch_timer(timers, cpu);
    return 0;
}

/* It is no failure if the CPU has just gone; it will be armed when it is back. */
static int arm(struct timers *timers, unsigned cpu)
{
    int status = open_timer(timers, cpu);
    bool has_gone =
        status && (stay_of(timers, cpu) != timers->on_cpu[cpu].stay || !perf_cpu_is_online(cpu));
    return has_gone ? 0 : status;
}

/* Changes nothing that an earlier set of the slot's timers relies on, unless it succeeds. */
static int arm_all(struct timers *timers, const struct cpus *wanted)
{
    struct kernel *kernel = timers->kernel;
    bool some_unarmed = false;
    int status = 0;
    for (unsigned cpu = 0; status == 0 && cpu < kernel->cpu_count; cpu++) {
        struct timer *timer = &timers->on_cpu[cpu];
        /* The kernel hides offline CPUs from an affinity, so those are taken to be wanted. */
        timer->stay = stay_of(timers, cpu);
        timer->is_spared = timer->stay && !cpus_has(wanted, cpu);
        status = timer->stay && !timer->is_spared ? arm(timers, cpu) : 0;
        some_unarmed |= timer->is_spared;
    }
    const struct bpf_program *programs[] = {kernel->bpf.progs.on_migrate,
                                            kernel->bpf.progs.on_first_placing};
    if (status == 0 && some_unarmed)
        status =
            shared_links_join(&kernel->moves, timers->options.slot, programs, COUNT_OF(programs));
    for (unsigned cpu = 0; status == 0 && cpu < kernel->cpu_count; cpu++)
        mark_unarmed(timers, cpu, timers->on_cpu[cpu].is_spared);
    return status;
}

int timers_create(struct kernel *kernel, const struct timers_options *options,
                  struct timers **result, struct error *error)
{
    struct timers *timers = calloc(1, sizeof(*timers) + kernel->cpu_count * sizeof(struct timer));
    if (!timers)
        return error_system(error, -ENOMEM, "open the perf events");
    timers->kernel = kernel;
    timers->options = *options;
    int status = arm_all(timers, options->cpus);
    if (status) {
        timers_destroy(timers);
        return perf_explain(status, options->sampling.kind->name, error);
    }
    *result = timers;
    return 0;
}

void timers_destroy(struct timers *timers)
{
    if (!timers)
        return;
    for (unsigned cpu = 0; cpu < timers->kernel->cpu_count; cpu++)
        bpf_link__destroy(timers->on_cpu[cpu].link);
    free(timers);
}

void timers_enable(struct timers *timers, bool enabled)
{
    timers->enabled = enabled;
    for (unsigned cpu = 0; cpu < timers->kernel->cpu_count; cpu++)
        if (timers->on_cpu[cpu].link)
            switch_timer(timers, cpu);
}

void timers_follow(struct timers *timers)
{
    for (unsigned cpu = 0; cpu < timers->kernel->cpu_count; cpu++) {
        struct timer *timer = &timers->on_cpu[cpu];
        const uint8_t *visited = &timers->kernel->cpus[cpu].visited[timers->options.slot];
        bool is_reached = timer->is_spared && __atomic_load_n(visited, __ATOMIC_SEQ_CST);
        unsigned stay = stay_of(timers, cpu);
        if (!is_reached && stay == timer->stay)
            continue;
        if (is_reached) {
            timer->is_spared = false;
            mark_unarmed(timers, cpu, false);
        }
        bpf_link__destroy(TAKE(timer->link));
        timer->stay = stay;
        int status = stay && !timer->is_spared ? arm(timers, cpu) : 0;
        if (status)
            log_warning("targets may run on CPU %u, which cannot be sampled: %s", cpu,
                        strerror(-status));
    }
}

void timers_extend(struct timers *timers, const struct cpus *cpus)
{
    struct kernel *kernel = timers->kernel;
    for (unsigned cpu = 0; cpu < kernel->cpu_count; cpu++)
        if (timers->on_cpu[cpu].is_spared && cpus_has(cpus, cpu))
            __atomic_store_n(&kernel->cpus[cpu].visited[timers->options.slot], true,
                             __ATOMIC_SEQ_CST);
    timers_follow(timers);
}

void timers_add_cpus(const struct timers *timers, struct cpus *cpus)
{
    for (unsigned cpu = 0; cpu < timers->kernel->cpu_count; cpu++)
        if (timers->on_cpu[cpu].link)
            cpus_add(cpus, cpu);
}
