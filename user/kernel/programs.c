#include "kernel/programs.h"

#include <errno.h>

#include "base/cleanup.h"
#include "kernel/internal.h"

#define READ_SIZE 32768
#define MAX_KEY_WORDS 8

struct rs_shared *kernel_shared(const struct kernel *kernel)
{
    return kernel->bpf.shared;
}

struct rs_cpu *kernel_cpu(const struct kernel *kernel, unsigned cpu)
{
    return &kernel->cpus[cpu];
}

enum kernel_tier kernel_tier(const struct kernel *kernel)
{
    return kernel->tier;
}

/*
 * BPF cannot ask this with bpf_core_type_exists: libbpf looks in the kernel's modules for a type
 * that it does not find, and without CAP_SYS_ADMIN that fails the whole load.
 */
int kernel_has_tracepoint(const char *name)
{
    int id = libbpf_find_vmlinux_btf_id(name, BPF_TRACE_RAW_TP);
    return id == -ENOENT ? 0 : MIN(id, 1);
}

static const struct bpf_program *find_program(const struct kernel *kernel, const char *name)
{
    return bpf_object__find_program_by_name(kernel->bpf.handle, name);
}

static int attach_all(struct kernel_links *links, const struct kernel *kernel,
                      const char *const *programs)
{
    for (const char *const *name = programs; *name; name++) {
        if (array_reserve(&links->links, 1))
            return -ENOMEM;
        struct bpf_link *link = bpf_program__attach(find_program(kernel, *name));
        /* A program that needs its tracepoint is typed by it, and would not have loaded. */
        if (!link && errno != ENOENT)
            return -errno;
        links->links.items[links->links.count++] = link;
    }
    return 0;
}

int kernel_links_join(struct kernel_links *links, const struct kernel *kernel, unsigned slot,
                      const char *const *programs)
{
    bool is_first = !links->users;
    links->users |= 1u << slot;
    if (!is_first)
        return 0;
    int status = attach_all(links, kernel, programs);
    if (status)
        kernel_links_leave(links, slot);
    return status;
}

void kernel_links_leave(struct kernel_links *links, unsigned slot)
{
    links->users &= ~(1u << slot);
    if (links->users)
        return;
    array_for_each(link, &links->links)
        bpf_link__destroy(*link);
    array_free(&links->links);
}

int kernel_attach_perf_event(const struct kernel *kernel, const char *program, int event,
                             uint64_t cookie, struct bpf_link **link)
{
    LIBBPF_OPTS(bpf_perf_event_opts, options,
                .bpf_cookie = kernel->tier == KERNEL_TIER_FULL ? cookie : 0);
    *link = bpf_program__attach_perf_event_opts(find_program(kernel, program), event, &options);
    return *link ? 0 : -errno;
}

void kernel_detach(struct bpf_link *link)
{
    bpf_link__destroy(link);
}

static int link_iterator(const struct bpf_program *program, union bpf_iter_link_info only)
{
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &only, .iter_info_len = sizeof(only));
    int fd = bpf_program__fd(program);
    if (only.task.pid || only.task.tid) {
        int link = bpf_link_create(fd, 0, BPF_TRACE_ITER, &options);
        if (link != -E2BIG)
            return link;
    }
    return bpf_link_create(fd, 0, BPF_TRACE_ITER, NULL);
}

int program_iterate(const struct bpf_program *program, union bpf_iter_link_info only,
                    struct buffer *out)
{
    AUTO_CLOSE int link = link_iterator(program, only);
    if (link < 0)
        return link;
    AUTO_CLOSE int fd = bpf_iter_create(link);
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

int kernel_iterate(const struct kernel *kernel, const char *program, struct buffer *out)
{
    out->size = 0;
    return program_iterate(find_program(kernel, program), (union bpf_iter_link_info){0}, out);
}

int program_run(const struct bpf_program *program, const void *arguments, size_t size)
{
    LIBBPF_OPTS(bpf_test_run_opts, options, .ctx_in = arguments, .ctx_size_in = (uint32_t)size);
    int status = bpf_prog_test_run_opts(bpf_program__fd(program), &options);
    return status == 0 && options.retval ? -EPROTO : status;
}

void kernel_delete_entries(const struct kernel *kernel, const char *map,
                           bool (*is_doomed)(const void *key, const void *context),
                           const void *context)
{
    int fd = bpf_object__find_map_fd_by_name(kernel->bpf.handle, map);
    uint64_t next[MAX_KEY_WORDS];
    for (int status = bpf_map_get_next_key(fd, NULL, next); status == 0;) {
        uint64_t key[MAX_KEY_WORDS];
        memcpy(key, next, sizeof(key));
        status = bpf_map_get_next_key(fd, key, next);
        if (is_doomed(key, context))
            bpf_map_delete_elem(fd, key);
    }
}
