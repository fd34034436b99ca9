#include "kernel/threads.h"

#include <errno.h>

#include "base/cleanup.h"
#include "kernel/internal.h"
#include "os/clock.h"

#define READ_SIZE 32768
#define WRITERS_TIMEOUT_NS NS_PER_SECOND

/*
 * `only` names a thread, a process or neither. Where the kernel can list only all threads, the
 * program leaves out the others.
 */
static int link_iterator(const struct bpf_program *program, union bpf_iter_link_info only)
{
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &only, .iter_info_len = sizeof(only));
    int fd = bpf_program__fd(program);
    int link =
        only.task.pid || only.task.tid ? bpf_link_create(fd, 0, BPF_TRACE_ITER, &options) : -E2BIG;
    return link == -E2BIG ? bpf_link_create(fd, 0, BPF_TRACE_ITER, NULL) : link;
}

static int append_listing(const struct bpf_program *program, union bpf_iter_link_info only,
                          struct buffer *out)
{
    AUTO_CLOSE int link = link_iterator(program, only);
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

static int iterate(const struct bpf_program *program, pid_t pid, struct buffer *out)
{
    out->size = 0;
    return append_listing(program, (union bpf_iter_link_info){.task.pid = (uint32_t)pid}, out);
}

int kernel_list_threads(struct kernel *kernel, pid_t pid, struct rs_listing what,
                        struct buffer *out)
{
    kernel->bpf.shared->listing = what;
    kernel->bpf.shared->listed_pid = (uint32_t)pid;
    return iterate(kernel->bpf.progs.list_threads, kernel->tier == KERNEL_TIER_FULL ? pid : 0, out);
}

int kernel_list_chosen_threads(struct kernel *kernel, pid_t pid, const struct pid_list *threads,
                               bool with_frames, struct buffer *out)
{
    /* The full tier goes straight to one thread. The basic tier passes all, so it takes several. */
    bool is_direct = kernel->tier == KERNEL_TIER_FULL;
    size_t step = is_direct ? 1 : RS_CHOSEN_THREADS;
    kernel->bpf.shared->listed_pid = (uint32_t)pid;
    out->size = 0;
    for (size_t at = 0; at < threads->pids.count; at += step) {
        struct rs_listing what = {.with_frames = with_frames};
        memcpy(what.chosen, threads->pids.items + at,
               MIN(step, threads->pids.count - at) * sizeof(pid_t));
        kernel->bpf.shared->listing = what;
        union bpf_iter_link_info only = {.task.tid = is_direct ? what.chosen[0] : 0};
        int status = append_listing(kernel->bpf.progs.list_threads, only, out);
        if (status)
            return status;
    }
    return 0;
}

const struct rs_thread *kernel_next_thread(struct cursor *listing)
{
    const struct rs_thread *thread = (const void *)cursor_take(listing, sizeof(*thread));
    return thread && cursor_take(listing, thread->kernel_frames * sizeof(uint64_t)) ? thread : NULL;
}

int kernel_list_jvm_threads(struct kernel *kernel, pid_t pid, struct buffer *out)
{
    int status = kernel->jvm ? 0 : object_load_jvm(&kernel->jvm);
    if (status)
        return status;
    const struct bpf_program *program = bpf_object__next_program(kernel->jvm, NULL);
    return iterate(program, kernel->tier == KERNEL_TIER_FULL ? pid : 0, out);
}

int kernel_prepare_waits(struct kernel *kernel, unsigned slot)
{
    const struct object *bpf = &kernel->bpf;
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
        bpf->progs.on_resume,
    };
    if (kernel->tier == KERNEL_TIER_BASIC && kernel->waits.users & ~(1u << slot))
        return -EBUSY;
    bpf->shared->lone_wait_slot = slot;
    return shared_links_join(&kernel->waits, slot, programs, COUNT_OF(programs));
}

static void delete_accounts(const struct kernel *kernel, unsigned slot)
{
    int accounts = bpf_map__fd(kernel->bpf.maps.accounts);
    struct rs_account_key key;
    for (int more = bpf_map_get_next_key(accounts, NULL, &key); more == 0;) {
        struct rs_account_key doomed = key;
        more = bpf_map_get_next_key(accounts, &doomed, &key);
        if (doomed.slot == slot)
            bpf_map_delete_elem(accounts, &doomed);
    }
}

void kernel_begin_waits(struct kernel *kernel, unsigned slot, uint64_t time)
{
    /* A switch that was under way may have opened one just after the last window closed. */
    delete_accounts(kernel, slot);
    kernel->bpf.shared->wait_windows[slot] = (struct rs_wait_window){.since = time};
    __atomic_fetch_or(&kernel->bpf.shared->wait_slots, 1u << slot, __ATOMIC_SEQ_CST);
}

int kernel_list_waits(struct kernel *kernel, unsigned slot, struct buffer *out)
{
    kernel->bpf.shared->listing.slot = (uint8_t)slot;
    return iterate(kernel->bpf.progs.list_waits_so_far, 0, out);
}

int kernel_end_waits(struct kernel *kernel, unsigned slot, uint64_t time, struct buffer *out)
{
    /* From here on no account changes, once the switches that are under way have finished. */
    __atomic_store_n(&kernel->bpf.shared->wait_windows[slot].until, time, __ATOMIC_SEQ_CST);
    kernel->bpf.shared->listing.slot = (uint8_t)slot;
    int status = kernel_await_writers(kernel, WRITERS_TIMEOUT_NS);
    return status ? status : iterate(kernel->bpf.progs.list_last_waits, 0, out);
}

struct wait_losses kernel_take_wait_losses(struct kernel *kernel, unsigned slot)
{
    struct rs_wait_window *window = &kernel->bpf.shared->wait_windows[slot];
    return (struct wait_losses){__atomic_exchange_n(&window->dropped, 0, __ATOMIC_RELAXED),
                                __atomic_exchange_n(&window->unaccounted, 0, __ATOMIC_RELAXED)};
}

void kernel_close_waits(struct kernel *kernel, unsigned slot)
{
    uint32_t bit = 1u << slot;
    if (__atomic_fetch_and(&kernel->bpf.shared->wait_slots, ~bit, __ATOMIC_SEQ_CST) & bit)
        delete_accounts(kernel, slot);
}

void kernel_release_waits(struct kernel *kernel, unsigned slot)
{
    kernel_close_waits(kernel, slot);
    shared_links_leave(&kernel->waits, slot);
}
