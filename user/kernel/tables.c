/* Writes the unwind tables that the in-kernel walk reads. */
#include <errno.h>
#include <sys/mman.h>

#include "kernel/internal.h"

/* Mapped only for the write, so that the arrays do not also count as our own memory. */
static int write_array(const struct bpf_map *map, uint32_t first, const void *values, size_t count)
{
    size_t offset = (size_t)first * bpf_map__value_size(map);
    size_t size = count * bpf_map__value_size(map);
    size_t lead = offset % (size_t)getpagesize();
    char *window = mmap(NULL, lead + size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map),
                        (off_t)(offset - lead));
    if (window == MAP_FAILED)
        return -errno;
    memcpy(window + lead, values, size);
    munmap(window, lead + size);
    return 0;
}

int kernel_write_rows(struct kernel *kernel, uint32_t first, const struct rs_row *rows,
                      size_t count)
{
    return write_array(kernel->bpf.maps.rows, first, rows, count);
}

int kernel_write_mappings(struct kernel *kernel, uint32_t first, const struct rs_mapping *mappings,
                          size_t count)
{
    return write_array(kernel->bpf.maps.mappings, first, mappings, count);
}

void kernel_get_learned(struct kernel *kernel, uint64_t key, struct rs_learned *block)
{
    if (bpf_map_lookup_elem(bpf_map__fd(kernel->bpf.maps.learned), &key, block))
        *block = (struct rs_learned){0};
}

/* After a failure the next sample there is a copy, and teaches it again. */
void kernel_set_learned(struct kernel *kernel, uint64_t key, const struct rs_learned *block)
{
    bpf_map_update_elem(bpf_map__fd(kernel->bpf.maps.learned), &key, block, BPF_ANY);
}

uint32_t kernel_learned_capacity(const struct kernel *kernel)
{
    return bpf_map__max_entries(kernel->bpf.maps.learned);
}

int kernel_set_table(struct kernel *kernel, pid_t pid, const struct rs_table *table)
{
    return bpf_map_update_elem(bpf_map__fd(kernel->bpf.maps.tables), &pid, table, BPF_ANY);
}

void kernel_remove_table(struct kernel *kernel, pid_t pid)
{
    bpf_map_delete_elem(bpf_map__fd(kernel->bpf.maps.tables), &pid);
}

int kernel_set_runtimes(struct kernel *kernel, pid_t pid, const struct rs_runtimes *runtimes)
{
    __atomic_store_n(&kernel->bpf.shared->has_runtimes, true, __ATOMIC_RELAXED);
    return bpf_map_update_elem(bpf_map__fd(kernel->bpf.maps.process_runtimes), &pid, runtimes,
                               BPF_ANY);
}

void kernel_remove_runtimes(struct kernel *kernel, pid_t pid, uint64_t image)
{
    int map = bpf_map__fd(kernel->bpf.maps.process_runtimes);
    struct rs_runtimes present;
    if (bpf_map_lookup_elem(map, &pid, &present) == 0 && present.image == image)
        bpf_map_delete_elem(map, &pid);
}
