/* One ring for each CPU, and the watermark that says how far each has been read. */
#include <errno.h>
#include <sys/epoll.h>

#include "base/cleanup.h"
#include "kernel/cpu_state.h"
#include "kernel/internal.h"
#include "os/clock.h"

/* BPF reads the clock without its lock, so it can be a little behind what we have read. */
#define CLOCK_SKEW_NS 2000
#define QUIET_TRIES 200

static int on_record(void *context, void *data, size_t size)
{
    struct ring *ring = context;
    const struct kernel_drainer *drainer = ring->kernel->drainer;
    drainer->record(drainer->context, ring->cpu, data, size);
    /* libbpf goes on while there is more, which would let one busy CPU starve the rest. */
    ring->drained += size;
    return ring->drained > ring->kernel->ring_size ? -EAGAIN : 0;
}

static int open_ring(struct kernel *kernel, struct ring *ring)
{
    AUTO_CLOSE int fd = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "ringside_ring", 0, 0,
                                       (uint32_t)kernel->ring_size, NULL);
    if (fd < 0)
        return fd;
    ring->reader = ring_buffer__new(fd, on_record, ring, NULL);
    if (!ring->reader)
        return -errno;
    ring->fd = TAKE_FD(fd);
    /* Edge-triggered: a ring with records in it is always readable, but only a wake-up counts. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    return epoll_ctl(kernel->rings_fd, EPOLL_CTL_ADD, ring->fd, &event) ? -errno : 0;
}

static void close_ring(struct ring *ring)
{
    if (!ring->reader)
        return;
    ring_buffer__free(TAKE(ring->reader));
    close(ring->fd);
}

/* Each update of a map of maps waits for an RCU grace period; a batch can share one. */
static int install(const struct kernel *kernel, uint32_t *cpus, int *fds, uint32_t count)
{
    int map = bpf_map__fd(kernel->bpf.maps.rings);
    uint32_t batch = count;
    if (count == 0 || (kernel->tier == KERNEL_TIER_FULL &&
                       bpf_map_update_batch(map, cpus, fds, &batch, NULL) == 0))
        return 0;
    int status = 0;
    for (uint32_t i = 0; status == 0 && i < count; i++)
        status = bpf_map_update_elem(map, &cpus[i], &fds[i], BPF_ANY);
    return status;
}

bool kernel_has_ring(const struct kernel *kernel, unsigned cpu)
{
    return kernel->rings[cpu].reader != NULL;
}

int kernel_add_rings(struct kernel *kernel, const struct cpus *cpus)
{
    AUTO_FREE uint32_t *keys = calloc(kernel->cpu_count, sizeof(*keys));
    AUTO_FREE int *fds = calloc(kernel->cpu_count, sizeof(*fds));
    int status = keys && fds ? 0 : -ENOMEM;
    uint32_t count = 0;
    for (unsigned cpu = 0; status == 0 && cpu < kernel->cpu_count; cpu++) {
        if (!cpus_has(cpus, cpu) || kernel_has_ring(kernel, cpu))
            continue;
        status = open_ring(kernel, &kernel->rings[cpu]);
        keys[count] = cpu;
        fds[count++] = kernel->rings[cpu].fd;
    }
    status = status ? status : install(kernel, keys, fds, count);
    for (uint32_t i = 0; status && i < count; i++)
        close_ring(&kernel->rings[keys[i]]);
    return status;
}

int rings_init(struct kernel *kernel, const struct cpus *online)
{
    kernel->rings = calloc(kernel->cpu_count, sizeof(*kernel->rings));
    kernel->rings_fd = epoll_create1(EPOLL_CLOEXEC);
    if (!kernel->rings || kernel->rings_fd < 0)
        return -ENOMEM;
    for (unsigned cpu = 0; cpu < kernel->cpu_count; cpu++) {
        kernel->rings[cpu] = (struct ring){
            .kernel = kernel, .cpu = cpu, .cpu_state.lock = PTHREAD_MUTEX_INITIALIZER};
        if (cpus_has(online, cpu))
            kernel->bpf.shared->home_cpu = cpu;
    }
    return kernel_add_rings(kernel, online);
}

void rings_deinit(struct kernel *kernel)
{
    for (unsigned cpu = 0; kernel->rings && cpu < kernel->cpu_count; cpu++)
        close_ring(&kernel->rings[cpu]);
    free(kernel->rings);
    cleanup_close(&kernel->rings_fd);
}

int kernel_rings_fd(const struct kernel *kernel)
{
    return kernel->rings_fd;
}

/* If so, any writer that comes later reads the clock later than our caller did. */
static bool is_quiet(const struct rs_cpu *cpu)
{
    for (int i = 0; i < QUIET_TRIES; i++)
        if (__atomic_load_n(&cpu->in_flight, __ATOMIC_SEQ_CST) == 0)
            return true;
    return false;
}

void kernel_drain(struct kernel *kernel, const struct kernel_drainer *drainer)
{
    struct epoll_event events[64];
    while (epoll_wait(kernel->rings_fd, events, COUNT_OF(events), 0) == COUNT_OF(events))
        continue;
    kernel->drainer = drainer;
    for (unsigned cpu = 0; cpu < kernel->cpu_count; cpu++) {
        struct ring *ring = &kernel->rings[cpu];
        uint64_t now = clock_now();
        bool quiet = is_quiet(&kernel->cpus[cpu]);
        ring->drained = 0;
        /* More than a ring's worth includes all that was there at the start. */
        if (ring->reader)
            ring_buffer__consume(ring->reader);
        if (quiet)
            ring->watermark = now - CLOCK_SKEW_NS;
        drainer->drained(drainer->context, cpu, ring->watermark);
    }
}
