#include "kernel/threads.h"

#include <errno.h>

#include "base/cleanup.h"
#include "kernel/internal.h"
#include "os/clock.h"

#define READ_SIZE 32768
#define WRITERS_TIMEOUT_NS NS_PER_SECOND

static int iterate(const struct bpf_program *program, pid_t pid, struct buffer *out)
{
    union bpf_iter_link_info only = {.task.pid = (uint32_t)pid};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &only, .iter_info_len = sizeof(only));
    out->size = 0;
    AUTO_CLOSE int link =
        bpf_link_create(bpf_program__fd(program), 0, BPF_TRACE_ITER, pid ? &options : NULL);
    AUTO_CLOSE int fd = link < 0 ? link : bpf_iter_create(link);
    if (fd < 0)
        return fd;
    for (;;) {
        void *space = buffer_extend(out, READ_SIZE);
        if (!space)
            return -ENOMEM;
        ssize_t got = read(fd, space, READ_SIZE);
        out->size -= READ_SIZE - (got > 0 ? (size_t)got : 0);
        if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
            return got ? -errno : 0;
    }
}

int kernel_list_threads(struct kernel *kernel, pid_t pid, struct rs_listing what,
                        struct buffer *out)
{
    kernel->bpf->bss->listing = what;
    return iterate(kernel->bpf->progs.list_threads, pid, out);
}

const struct rs_thread *kernel_next_thread(struct cursor *listing)
{
    const struct rs_thread *thread = (const void *)cursor_take(listing, sizeof(*thread));
    return thread && cursor_take(listing, thread->kernel_frames * sizeof(uint64_t)) ? thread : NULL;
}

int kernel_prepare_waits(struct kernel *kernel, unsigned slot)
{
    struct ringside_bpf *bpf = kernel->bpf;
    /* An interrupt's end is attached before its start, so that the count never stays raised. */
    const struct bpf_program *programs[] = {
        bpf->progs.on_irq_handler_exit,
        bpf->progs.on_softirq_exit,
        bpf->progs.on_hrtimer_expire_exit,
        bpf->progs.on_irq_handler_entry,
        bpf->progs.on_softirq_entry,
        bpf->progs.on_hrtimer_expire_entry,
        bpf->progs.on_move,
        bpf->progs.on_end_of_life,
        bpf->progs.on_waking,
        bpf->progs.on_switch,
    };
    if (kernel->wait_links.count)
        return -EBUSY;
    if (array_reserve(&kernel->wait_links, COUNT_OF(programs)))
        return -ENOMEM;
    bpf->bss->wait_window = (struct rs_wait_window){.slot = slot};
    bpf->bss->unaccounted = 0;
    for (unsigned cpu = 0; cpu < kernel->cpu_count; cpu++)
        kernel->cpus[cpu].dropped_waits = kernel->cpus[cpu].interrupts = 0;
    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        struct bpf_link *link = bpf_program__attach(programs[i]);
        if (!link) {
            int status = -errno;
            kernel_close_waits(kernel);
            return status;
        }
        kernel->wait_links.items[kernel->wait_links.count++] = link;
    }
    return 0;
}

void kernel_begin_waits(struct kernel *kernel, uint64_t time)
{
    __atomic_store_n(&kernel->bpf->bss->wait_window.since, time, __ATOMIC_SEQ_CST);
}

int kernel_end_waits(struct kernel *kernel, uint64_t time, struct buffer *out)
{
    /* From here on no account changes, once the switches that are under way have finished. */
    __atomic_store_n(&kernel->bpf->bss->wait_window.until, time, __ATOMIC_SEQ_CST);
    int status = writers_await(kernel, WRITERS_TIMEOUT_NS);
    return status ? status : iterate(kernel->bpf->progs.list_last_waits, 0, out);
}

struct wait_losses kernel_wait_losses(const struct kernel *kernel)
{
    struct wait_losses losses = {.unaccounted = kernel->bpf->bss->unaccounted};
    for (unsigned cpu = 0; cpu < kernel->cpu_count; cpu++)
        losses.dropped += __atomic_load_n(&kernel->cpus[cpu].dropped_waits, __ATOMIC_RELAXED);
    return losses;
}

void kernel_close_waits(struct kernel *kernel)
{
    if (!kernel->wait_links.items)
        return;
    __atomic_store_n(&kernel->bpf->bss->wait_window.since, 0, __ATOMIC_SEQ_CST);
    array_for_each(link, &kernel->wait_links)
        bpf_link__destroy(*link);
    array_free(&kernel->wait_links);

    int accounts = bpf_map__fd(kernel->bpf->maps.accounts);
    uint64_t key;
    for (int more = bpf_map_get_next_key(accounts, NULL, &key); more == 0;) {
        uint64_t doomed = key;
        more = bpf_map_get_next_key(accounts, &doomed, &key);
        bpf_map_delete_elem(accounts, &doomed);
    }
}
