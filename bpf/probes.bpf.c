/* Programs that only show, by loading or not, what the kernel has. See user/kernel/tier.c. */
#include <linux/bpf.h>
#include <stddef.h>

#include "core/atomics.h"

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
} ring SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 1);
    __type(key, __u64);
    __type(value, __u64);
} growing SEC(".maps");

static long stop(__u64 turn __attribute__((unused)), void *context __attribute__((unused)))
{
    return 1;
}

/* Uses each thing that only the full tier's programs do. The map came last, in Linux 6.1. */
SEC("perf_event")
int needs_full_tier(void *context)
{
    bpf_task_pt_regs(bpf_get_current_task_btf());
    __u64 key = bpf_get_attach_cookie(context);
    __u64 *value = bpf_map_lookup_elem(&growing, &key);
    if (value)
        atomic_add_fenced(value, 1);
    return (int)bpf_loop(1, stop, NULL, 0);
}

/* The recorder runs it too, which a kernel allows since Linux 5.10. */
SEC("raw_tp")
int needs_basic_tier(void *context __attribute__((unused)))
{
#ifdef __aarch64__
    bpf_task_pt_regs(bpf_get_current_task_btf());
#endif
    __u64 word = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
    atomic_add_fenced(&word, 1);
    return 0;
}

/* The helper came in Linux 5.11, as did the end of the limit. The limit itself cannot be probed. */
SEC("raw_tp")
int needs_no_locked_memory(void *context __attribute__((unused)))
{
    return !bpf_get_current_task_btf();
}

/* Lockdown takes this helper away. */
SEC("raw_tp")
int needs_kernel_memory(void *context __attribute__((unused)))
{
    __u64 word;
    return (int)bpf_probe_read_kernel(&word, sizeof(word), NULL);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
