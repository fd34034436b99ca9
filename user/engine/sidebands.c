#include "engine/sidebands.h"

#include <errno.h>
#include <sys/epoll.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "engine/memory_plan.h"
#include "kernel/cpu_state.h"
#include "os/locked_memory.h"
#include "os/perf.h"
#include "os/thread.h"

struct sidebands {
    struct sidebands_options options;
    bool is_hushed;
    struct {
        struct sideband *sideband; /* NULL while the CPU is offline */
        uint64_t plugged_at;       /* as far as we have followed */
    } on_cpu[];
};

/* Returns -ENODEV if the CPU is offline. */
static int open_one(struct sidebands *sidebands, unsigned cpu, size_t size)
{
    struct sideband *sideband;
    int status = sideband_open(cpu, size, &sideband);
    if (status)
        return status;
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = cpu};
    int poller = sidebands->options.poller;
    if (epoll_ctl(poller, EPOLL_CTL_ADD, sideband_fd(sideband), &event) ||
        epoll_ctl(poller, EPOLL_CTL_ADD, sideband_bell_fd(sideband), &event)) {
        status = -errno;
        sideband_close(sideband);
        return status;
    }
    sidebands->on_cpu[cpu].sideband = sideband;
    return 0;
}

static void close_one(struct sidebands *sidebands, unsigned cpu)
{
    struct sideband *sideband = TAKE(sidebands->on_cpu[cpu].sideband);
    if (!sideband)
        return;
    kernel_set_sideband(sidebands->options.engine->resources.kernel, cpu, -1);
    epoll_ctl(sidebands->options.poller, EPOLL_CTL_DEL, sideband_fd(sideband), NULL);
    epoll_ctl(sidebands->options.poller, EPOLL_CTL_DEL, sideband_bell_fd(sideband), NULL);
    sideband_close(sideband);
}

static void warn_unsampled(unsigned cpu, int status)
{
    const char *reason = strerror(-status);
    if (status == -ENOMEM)
        reason = "there is no room for its ring; raise --memory";
    if (status == -ENOBUFS)
        reason = "no locked memory is left for its perf buffer; raise `ulimit -l`";
    log_warning("CPU %u has come online, and cannot be sampled: %s", cpu, reason);
}

static bool pay_for_cpu(struct engine *engine)
{
    if (!memory_plan_fits(engine->kernel_bytes + engine->bytes_a_cpu, engine->budget.limit))
        return false;
    engine->kernel_bytes += engine->bytes_a_cpu;
    budget_force(&engine->budget, engine->bytes_a_cpu);
    return true;
}

static void refund_cpu(struct engine *engine)
{
    engine->kernel_bytes -= engine->bytes_a_cpu;
    budget_return(&engine->budget, engine->bytes_a_cpu);
}

/* Their side bands are open. Rings are added together, since that waits for the whole kernel. */
static void welcome(struct sidebands *sidebands, const struct cpus *arrived)
{
    struct engine *engine = sidebands->options.engine;
    struct cpus paid_for = {0};
    for (unsigned cpu = 0; cpu < engine->sizes.cpu_count; cpu++)
        if (cpus_has(arrived, cpu) && !kernel_has_ring(engine->resources.kernel, cpu) &&
            pay_for_cpu(engine))
            cpus_add(&paid_for, cpu);
    int status = kernel_add_rings(engine->resources.kernel, &paid_for);
    for (unsigned cpu = 0; cpu < engine->sizes.cpu_count; cpu++) {
        if (cpus_has(&paid_for, cpu) && !kernel_has_ring(engine->resources.kernel, cpu))
            refund_cpu(engine);
        if (cpus_has(arrived, cpu) && kernel_has_ring(engine->resources.kernel, cpu))
            kernel_set_sideband(engine->resources.kernel, cpu,
                                sideband_fd(sidebands->on_cpu[cpu].sideband));
        else if (cpus_has(arrived, cpu))
            warn_unsampled(cpu, status ? status : -ENOMEM);
    }
    wakeup_ring(engine->resources.wakeup);
}

static void close_all(struct sidebands *sidebands)
{
    for (unsigned cpu = 0; cpu < sidebands->options.engine->sizes.cpu_count; cpu++)
        close_one(sidebands, cpu);
}

/* Not by the list of those online, which may have changed before BPF was watching. */
static int open_all(struct sidebands *sidebands, size_t size, struct cpus *opened)
{
    *opened = (struct cpus){0};
    for (unsigned cpu = 0; cpu < sidebands->options.engine->sizes.cpu_count; cpu++) {
        int status = open_one(sidebands, cpu, size);
        if (status == 0)
            cpus_add(opened, cpu);
        else if (status != -ENODEV)
            return status;
    }
    return cpus_count(opened) ? 0 : -ENODEV;
}

/* Without CAP_IPC_LOCK the buffers are rationed. All shrink alike, so that each CPU gets one. */
static int open_all_that_fit(struct sidebands *sidebands, struct cpus *opened, struct error *error)
{
    const struct engine *engine = sidebands->options.engine;
    for (size_t size = engine->sideband_size; size >= sideband_least_size(); size /= 2) {
        int status = open_all(sidebands, size, opened);
        if (status != -ENOBUFS)
            return status ? perf_explain(status, "process events", error) : 0;
        close_all(sidebands);
    }
    return error_set(
        error, -ENOBUFS,
        "the perf buffers need %s of locked memory; `ulimit -l` allows %s, and this "
        "user's share of kernel.perf_event_mlock_kb is used up, perhaps by another "
        "profiler; raise either limit, or grant CAP_IPC_LOCK",
        text_size(cpus_count(&engine->online) * sideband_footprint(sideband_least_size())).text,
        text_size(locked_memory_limit()).text);
}

/* For a CPU that has come online, which takes what locked memory is left. */
static int open_late(struct sidebands *sidebands, unsigned cpu)
{
    int status = -ENOBUFS;
    for (size_t size = sidebands->options.engine->sideband_size;
         status == -ENOBUFS && size >= sideband_least_size(); size /= 2)
        status = open_one(sidebands, cpu, size);
    return status;
}

int sidebands_create(const struct sidebands_options *options, struct sidebands **result,
                     struct error *error)
{
    unsigned count = options->engine->sizes.cpu_count;
    struct sidebands *sidebands =
        calloc(1, sizeof(*sidebands) + count * sizeof(sidebands->on_cpu[0]));
    if (!sidebands)
        return error_system(error, -ENOMEM, "start recording");
    sidebands->options = *options;
    struct cpus arrived;
    int status = open_all_that_fit(sidebands, &arrived, error);
    if (status) {
        sidebands_destroy(sidebands);
        return status;
    }
    welcome(sidebands, &arrived);
    *result = sidebands;
    return 0;
}

void sidebands_destroy(struct sidebands *sidebands)
{
    if (sidebands)
        close_all(sidebands);
    free(sidebands);
}

void sidebands_drain(struct sidebands *sidebands, unsigned cpu)
{
    struct sideband *sideband = sidebands->on_cpu[cpu].sideband;
    if (!sideband)
        return;
    if (!sidebands->is_hushed)
        sideband_wind_bell(sideband);
    sideband_drain(sideband, sidebands->options.handle, sidebands->options.context);
}

void sidebands_poll(struct sidebands *sidebands, bool is_hushed)
{
    sidebands->is_hushed = is_hushed;
    for (unsigned cpu = 0; cpu < sidebands->options.engine->sizes.cpu_count; cpu++)
        sidebands_drain(sidebands, cpu);
}

void sidebands_drain_all(struct sidebands *sidebands)
{
    const struct sidebands_options *options = &sidebands->options;
    struct cpus arrived = {0};
    bool changed = false;
    for (unsigned cpu = 0; cpu < options->engine->sizes.cpu_count; cpu++) {
        uint64_t plugged_at = kernel_cpu_plugged_at(options->engine->resources.kernel, cpu);
        sidebands_drain(sidebands, cpu);
        if (plugged_at == sidebands->on_cpu[cpu].plugged_at)
            continue;
        changed = true;
        sidebands->on_cpu[cpu].plugged_at = plugged_at;
        bool had_one = sidebands->on_cpu[cpu].sideband != NULL;
        close_one(sidebands, cpu);
        int status = open_late(sidebands, cpu);
        if (status == 0)
            cpus_add(&arrived, cpu);
        else if (status != -ENODEV)
            warn_unsampled(cpu, status);
        /* Unless it has only gone. One that was offline may have come and gone again. */
        if (status != -ENODEV || !had_one)
            options->handle(options->context,
                            &(struct sideband_event){.kind = SIDEBAND_LOST, .time = plugged_at});
    }
    if (changed)
        welcome(sidebands, &arrived);
}
