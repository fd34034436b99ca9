#include "kernel/features.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <string.h>

#include "base/cleanup.h"

static bool has_loop(void)
{
    return libbpf_probe_bpf_helper(BPF_PROG_TYPE_PERF_EVENT, BPF_FUNC_loop, NULL) == 1;
}

static bool has_type(const char *name, unsigned kind)
{
    struct btf *types = btf__load_vmlinux_btf();
    bool found = types && btf__find_by_name_kind(types, name, kind) > 0;
    btf__free(types);
    return found;
}

static bool has_process_iterator(void)
{
    return has_type("bpf_iter_task_type", BTF_KIND_ENUM);
}

static bool has_ring_batch(void)
{
    AUTO_CLOSE int inner = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, 4, 1, NULL);
    LIBBPF_OPTS(bpf_map_create_opts, options, .inner_map_fd = (uint32_t)inner);
    AUTO_CLOSE int outer = bpf_map_create(BPF_MAP_TYPE_ARRAY_OF_MAPS, NULL, 4, 4, 1, &options);
    uint32_t key = 0;
    uint32_t count = 1;
    return bpf_map_update_batch(outer, &key, &inner, &count, NULL) == 0;
}

static bool has_mmap_tracepoint(void)
{
    return has_type("btf_trace_vm_unmapped_area", BTF_KIND_TYPEDEF);
}

static const struct {
    bool (*probe)(void);
    struct kernel_feature_text text;
} features[KERNEL_FEATURE_COUNT] = {
    [KERNEL_LOOP] = {has_loop,
                     {"loop", "bpf_loop",
                      "plain loops walk the stacks, and only one recording at a time can have "
                      "--off-cpu"}},
    [KERNEL_PROCESS_ITERATOR] = {has_process_iterator,
                                 {"process-iterator", "listing one process's threads",
                                  "all are listed, so a snapshot's pause grows with the machine's "
                                  "threads"}},
    [KERNEL_RING_BATCH] = {has_ring_batch,
                           {"ring-batch", "adding rings together",
                            "each is added alone, so starting takes longer with many CPUs"}},
    [KERNEL_MMAP_TRACEPOINT] = {has_mmap_tracepoint,
                                {"mmap-tracepoint", "watching mmap",
                                 "a few stacks may be cut where one library replaces another"}},
};

const struct kernel_feature_text *kernel_describe_feature(enum kernel_feature feature)
{
    return &features[feature].text;
}

bool kernel_feature_is_allowed(enum kernel_feature feature)
{
    const char *name = features[feature].text.name;
    for (const char *at = getenv("RINGSIDE_WITHOUT"); at && *at; at += *at == ',') {
        size_t length = strcspn(at, ",");
        if (length == strlen(name) && memcmp(at, name, length) == 0)
            return false;
        at += length;
    }
    return true;
}

bool kernel_has_feature(enum kernel_feature feature)
{
    return kernel_feature_is_allowed(feature) && features[feature].probe();
}
