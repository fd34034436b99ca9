#include "sources/timer/timers.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/cleanup.h"
#include "kernel/cpu_state.h"
#include "kernel/programs.h"

struct timer {
    int fd;
    struct bpf_link *link; /* owns the descriptor; NULL if the timer is not open */
};

struct cpu_timers {
    struct timer of_event[RS_EVENTS];
    unsigned stay;  /* kernel_cpu_stay, as far as we have followed */
    bool is_spared; /* no target has been there */
};

struct timers {
    struct kernel *kernel;
    struct timers_options options;
    bool enabled;
    struct cpu_timers on_cpu[];
};

static struct rs_timer_cpu *shared_with_bpf(const struct timers *timers, unsigned cpu)
{
    return &kernel_cpu(timers->kernel, cpu)->timer;
}

static void mark_unarmed(struct timers *timers, unsigned cpu, bool unarmed)
{
    struct rs_timer_cpu *state = shared_with_bpf(timers, cpu);
    uint32_t bit = 1u << timers->options.slot;
    if (unarmed)
        __atomic_fetch_or(&state->unarmed, bit, __ATOMIC_SEQ_CST);
    else
        __atomic_fetch_and(&state->unarmed, ~bit, __ATOMIC_SEQ_CST);
    __atomic_store_n(&state->visited[timers->options.slot], false, __ATOMIC_SEQ_CST);
}

static void switch_timer(const struct timers *timers, unsigned cpu, unsigned event)
{
    const struct timer *timer = &timers->on_cpu[cpu].of_event[event];
    if (!timer->link)
        return;
    if (!timers->enabled) {
        ioctl(timer->fd, PERF_EVENT_IOC_DISABLE, 0);
        return;
    }
    uint64_t id = 0;
    ioctl(timer->fd, PERF_EVENT_IOC_ID, &id);
    __atomic_store_n(
        &shared_with_bpf(timers, cpu)->ids[RS_TIMER_NUMBER(timers->options.slot, event)],
        (uint32_t)id, __ATOMIC_SEQ_CST);
    ioctl(timer->fd, PERF_EVENT_IOC_ENABLE, 0);
}

static int open_timer(struct timers *timers, unsigned cpu, unsigned event)
{
    const struct timers_options *options = &timers->options;
    const struct perf_sampling *sampling = &options->settings.events[event];
    /* Only the hierarchy with the perf_event controller can narrow an event; BPF filters anyway. */
    AUTO_CLOSE int fd = perf_open_sampling(sampling, cpu, options->cgroup);
    if (fd < 0 && options->cgroup >= 0)
        fd = perf_open_sampling(sampling, cpu, -1);
    if (fd < 0)
        return fd;
    int status = kernel_adopt_perf_event(timers->kernel, cpu, fd);
    if (status)
        return status;
    struct timer *timer = &timers->on_cpu[cpu].of_event[event];
    status = kernel_attach_perf_event(timers->kernel, "on_sample", fd,
                                      RS_TIMER_NUMBER(options->slot, event), &timer->link);
    if (status)
        return status;
    timer->fd = TAKE_FD(fd);
    switch_timer(timers, cpu, event);
    return 0;
}

/* It is no failure if the CPU has just gone: it is armed when it is back. Names what failed. */
static int arm(struct timers *timers, unsigned cpu, const char **event_name)
{
    const struct timer_settings *settings = &timers->options.settings;
    for (unsigned event = 0; event < settings->event_count; event++) {
        int status = open_timer(timers, cpu, event);
        if (status == 0)
            continue;
        *event_name = settings->events[event].kind->name;
        bool has_gone = kernel_cpu_stay(timers->kernel, cpu) != timers->on_cpu[cpu].stay ||
                        !perf_cpu_is_online(cpu);
        return has_gone ? 0 : status;
    }
    return 0;
}

static void disarm(struct cpu_timers *on_cpu)
{
    for (unsigned event = 0; event < RS_EVENTS; event++)
        kernel_detach(TAKE(on_cpu->of_event[event].link));
}

int timers_create(struct kernel *kernel, const struct timers_options *options,
                  const struct cpus *cpus, struct timers **result, struct error *error)
{
    struct timers *timers =
        calloc(1, sizeof(*timers) + options->cpu_count * sizeof(struct cpu_timers));
    if (!timers)
        return error_system(error, -ENOMEM, "open the perf events");
    timers->kernel = kernel;
    timers->options = *options;
    for (unsigned cpu = 0; cpu < options->cpu_count; cpu++) {
        if (!cpus_has(&options->allowed, cpu))
            continue;
        struct cpu_timers *on_cpu = &timers->on_cpu[cpu];
        /* The kernel hides offline CPUs from an affinity, so those are taken to be wanted. */
        on_cpu->stay = kernel_cpu_stay(kernel, cpu);
        on_cpu->is_spared = on_cpu->stay && !cpus_has(cpus, cpu);
        if (!on_cpu->stay || on_cpu->is_spared)
            continue;
        const char *event_name;
        int status = arm(timers, cpu, &event_name);
        if (status) {
            timers_destroy(timers);
            return perf_explain(status, event_name, error);
        }
    }
    *result = timers;
    return 0;
}

void timers_destroy(struct timers *timers)
{
    if (!timers)
        return;
    for (unsigned cpu = 0; cpu < timers->options.cpu_count; cpu++)
        disarm(&timers->on_cpu[cpu]);
    free(timers);
}

bool timers_spare_a_cpu(const struct timers *timers)
{
    for (unsigned cpu = 0; cpu < timers->options.cpu_count; cpu++)
        if (timers->on_cpu[cpu].is_spared)
            return true;
    return false;
}

void timers_take_over(struct timers *timers)
{
    for (unsigned cpu = 0; cpu < timers->options.cpu_count; cpu++)
        mark_unarmed(timers, cpu, timers->on_cpu[cpu].is_spared);
}

void timers_enable(struct timers *timers, bool enabled)
{
    timers->enabled = enabled;
    for (unsigned cpu = 0; cpu < timers->options.cpu_count; cpu++)
        for (unsigned event = 0; event < timers->options.settings.event_count; event++)
            switch_timer(timers, cpu, event);
}

static void follow_cpu(struct timers *timers, unsigned cpu)
{
    struct cpu_timers *on_cpu = &timers->on_cpu[cpu];
    const uint8_t *visited = &shared_with_bpf(timers, cpu)->visited[timers->options.slot];
    bool is_reached = on_cpu->is_spared && __atomic_load_n(visited, __ATOMIC_SEQ_CST);
    unsigned stay = kernel_cpu_stay(timers->kernel, cpu);
    if (!is_reached && stay == on_cpu->stay)
        return;
    if (is_reached) {
        on_cpu->is_spared = false;
        mark_unarmed(timers, cpu, false);
    }
    disarm(on_cpu);
    on_cpu->stay = stay;
    if (!stay || on_cpu->is_spared)
        return;
    const char *event_name;
    int status = arm(timers, cpu, &event_name);
    if (status)
        log_warning("targets may run on CPU %u, which cannot be sampled: %s", cpu,
                    strerror(-status));
}

void timers_follow(struct timers *timers)
{
    for (unsigned cpu = 0; cpu < timers->options.cpu_count; cpu++)
        if (cpus_has(&timers->options.allowed, cpu))
            follow_cpu(timers, cpu);
}

void timers_extend(struct timers *timers, const struct cpus *cpus)
{
    for (unsigned cpu = 0; cpu < timers->options.cpu_count; cpu++)
        if (timers->on_cpu[cpu].is_spared && cpus_has(cpus, cpu))
            __atomic_store_n(&shared_with_bpf(timers, cpu)->visited[timers->options.slot], true,
                             __ATOMIC_SEQ_CST);
    timers_follow(timers);
}

void timers_add_cpus(const struct timers *timers, struct cpus *cpus)
{
    for (unsigned cpu = 0; cpu < timers->options.cpu_count; cpu++)
        if (timers->on_cpu[cpu].of_event[0].link || !cpus_has(&timers->options.allowed, cpu))
            cpus_add(cpus, cpu);
}

int timers_find_slot(const struct kernel *kernel, unsigned cpu, uint64_t id)
{
    for (int number = 0; number < RS_TIMERS; number++)
        if (__atomic_load_n(&kernel_cpu(kernel, cpu)->timer.ids[number], __ATOMIC_RELAXED) ==
            (uint32_t)id)
            return number / RS_EVENTS;
    return -1;
}
