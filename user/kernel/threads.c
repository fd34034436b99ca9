#include "kernel/threads.h"

#include <errno.h>

#include "base/cleanup.h"
#include "kernel/internal.h"

static int iterate(const struct kernel *kernel, const struct bpf_program *program, pid_t pid,
                   struct buffer *out)
{
    out->size = 0;
    union bpf_iter_link_info only = {.task.pid =
                                         kernel->tier == KERNEL_TIER_FULL ? (uint32_t)pid : 0};
    return program_iterate(program, only, out);
}

int kernel_list_threads(struct kernel *kernel, pid_t pid, struct rs_listing what,
                        struct buffer *out)
{
    kernel->bpf.shared->listing = what;
    kernel->bpf.shared->listed_pid = (uint32_t)pid;
    return iterate(kernel, kernel->bpf.progs.list_threads, pid, out);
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
        int status = program_iterate(kernel->bpf.progs.list_threads, only, out);
        if (status)
            return status;
    }
    return 0;
}

const struct rs_thread *kernel_next_thread(struct cursor *listing)
{
    const struct rs_thread *thread = (const void *)cursor_take(listing, sizeof(*thread));
    return thread && cursor_take(listing, rs_thread_size(thread) - sizeof(*thread)) ? thread : NULL;
}

uint64_t kernel_find_image(const struct kernel *kernel, pid_t pid)
{
    CLEANUP(buffer_deinit) struct buffer listing = {0};
    union bpf_iter_link_info only = {.task.tid =
                                         kernel->tier == KERNEL_TIER_FULL ? (uint32_t)pid : 0};
    program_iterate(kernel->bpf.progs.list_images, only, &listing);
    const struct rs_image *images = (const void *)listing.data;
    for (size_t i = 0; i < listing.size / sizeof(*images); i++)
        if (images[i].pid == (uint64_t)pid)
            return images[i].image;
    return 0;
}
