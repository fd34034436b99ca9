/* Has the kernel name one of its own addresses, through bpf/core/names.h. */
#include <errno.h>
#include <inttypes.h>

#include "base/cleanup.h"
#include "kernel/internal.h"

int names_init(struct kernel *kernel)
{
    if (kernel->tier == KERNEL_TIER_FULL)
        return 0;
    int program = bpf_program__fd(kernel->bpf.progs.name_address);
    kernel->names_link = bpf_link_create(program, 0, BPF_TRACE_ITER, NULL);
    return MIN(kernel->names_link, 0);
}

/* The iterator prints the next byte as a return address, so its offset is one too high. */
static int describe_by_iterator(const struct kernel *kernel)
{
    struct rs_shared *shared = kernel->bpf.shared;
    AUTO_CLOSE int fd = bpf_iter_create(kernel->names_link);
    if (fd < 0)
        return fd;
    char text[sizeof(shared->address_name)] = {0};
    if (read(fd, text, sizeof(text) - 1) < 0)
        return -errno;
    char *plus = strstr(text, "+0x");
    if (!plus)
        return -ENOENT;
    char *rest;
    uint64_t offset = strtoull(plus + 1, &rest, 16) - 1;
    snprintf(shared->address_name, sizeof(shared->address_name), "%.*s+0x%" PRIx64 "%s",
             (int)(plus - text), text, offset, rest);
    return 0;
}

const char *kernel_describe_address(void *context, uint64_t address)
{
    const struct kernel *kernel = context;
    kernel->bpf.shared->address_to_name = address;
    int status = kernel->tier == KERNEL_TIER_FULL
                     ? program_run(kernel->bpf.progs.name_address, NULL, 0)
                     : describe_by_iterator(kernel);
    return status ? "" : kernel->bpf.shared->address_name;
}
