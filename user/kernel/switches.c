#include "kernel/switches.h"

#include <errno.h>

#include "base/cleanup.h"
#include "kernel/internal.h"

/* A batch must hold a whole bucket of the hash map. */
#define BATCH 256

const char *const watch_programs[] = {"on_watched_switch", "on_watched_fork", "on_choose_address",
                                      NULL};

int kernel_watch(struct kernel *kernel, pid_t pid)
{
    kernel->bpf.shared->watched_pid = (uint32_t)pid;
    return kernel_links_join(&kernel->watch, kernel, 0, watch_programs);
}

void kernel_unwatch(struct kernel *kernel)
{
    kernel_links_leave(&kernel->watch, 0);
}

void kernel_forget_watched(struct kernel *kernel)
{
    CLEANUP(map_deinit) struct map unwanted = {0};
    (void)kernel_take_switches(kernel, &unwanted);
    bpf_map_delete_elem(bpf_map__fd(kernel->bpf.maps.processes), &kernel->bpf.shared->watched_pid);
}

int kernel_take_switches(struct kernel *kernel, struct map *threads)
{
    const struct object *bpf = &kernel->bpf;
    map_deinit(threads);
    uint32_t bucket = 0;
    for (bool is_last = false; !is_last;) {
        uint32_t tids[BATCH];
        uint32_t kinds[BATCH];
        uint32_t count = BATCH;
        int status = bpf_map_lookup_and_delete_batch(bpf_map__fd(bpf->maps.switched_threads),
                                                     &bucket, &bucket, tids, kinds, &count, NULL);
        is_last = status == -ENOENT;
        if (status && !is_last)
            return status;
        for (uint32_t i = 0; i < count; i++)
            if (map_put(threads, tids[i], kinds[i]))
                return -ENOMEM;
    }
    return __atomic_exchange_n(&bpf->shared->missed_switches, false, __ATOMIC_SEQ_CST) ? -E2BIG : 0;
}

int kernel_watch_code(struct kernel *kernel, uint64_t code_pages)
{
    return bpf_map_update_elem(bpf_map__fd(kernel->bpf.maps.processes),
                               &kernel->bpf.shared->watched_pid,
                               &(struct rs_process){.code_pages = code_pages}, BPF_ANY);
}

bool kernel_saw_code_replaced(const struct kernel *kernel)
{
    struct rs_process process;
    return bpf_map_lookup_elem(bpf_map__fd(kernel->bpf.maps.processes),
                               &kernel->bpf.shared->watched_pid, &process) ||
           process.unmapped_at;
}
