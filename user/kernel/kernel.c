/* Loads and unloads the BPF object. */
#include <errno.h>
#include <linux/capability.h>
#include <sys/mman.h>

#include "base/cleanup.h"
#include "kernel/internal.h"
#include "kernel/refusal.h"
#include "kernel/threads.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/locked_memory.h"
#include "os/procfs.h"

/* What a hash map adds to each entry; and a ring's positions and bookkeeping, in pages. */
#define HASH_ENTRY_OVERHEAD 72
#define RING_OVERHEAD_PAGES 3
#define MOVE_SPACES_SIZE 3072 /* for each CPU; see bpf/core/cgroups.h */
#define MAX_RUNTIME_PROCESSES 4096u
#define UNLOAD_TIMEOUT_NS (5 * NS_PER_SECOND)

int kernel_check_privileges(struct error *error)
{
    if (procfs_has_capability(CAP_SYS_ADMIN) ||
        (procfs_has_capability(CAP_BPF) && procfs_has_capability(CAP_PERFMON)))
        return 0;
    return error_set(error, -EPERM,
                     "this needs root privileges; run with sudo, or grant CAP_BPF, "
                     "CAP_PERFMON and CAP_SYS_PTRACE");
}

int kernel_check_btf(struct error *error)
{
    if (access("/sys/kernel/btf/vmlinux", R_OK) == 0)
        return 0;
    return error_set(error, -ENOENT,
                     "the kernel's BTF is missing (/sys/kernel/btf/vmlinux); mount /sys, or use a "
                     "kernel built with CONFIG_DEBUG_INFO_BTF=y");
}

static uint32_t dying_entries(const struct kernel_options *options)
{
    return options->processes / 4;
}

/* The basic tier has to allocate them all at the start. */
static uint32_t preallocated_runtimes(const struct kernel_options *options)
{
    return MIN(options->processes / 8, MAX_RUNTIME_PROCESSES);
}

size_t kernel_scratch_count(const struct kernel_options *options)
{
    return 1 + options->private_cpus * (options->thread_entries ? 2 : 1) +
           options->shared_scratches;
}

size_t kernel_ring_bytes(const struct kernel_options *options)
{
    return options->ring_size + RING_OVERHEAD_PAGES * (size_t)getpagesize();
}

size_t kernel_bytes(const struct kernel_options *options)
{
    return cpus_count(options->online) * kernel_ring_bytes(options) +
           kernel_scratch_count(options) * KERNEL_SCRATCH_SIZE +
           options->memos * sizeof(struct rs_memo) +
           preallocated_runtimes(options) * (sizeof(struct rs_runtimes) + HASH_ENTRY_OVERHEAD) +
           options->cpu_count * (sizeof(struct rs_cpu) + MOVE_SPACES_SIZE) +
           /* A hash map has a spare entry for each CPU. */
           (options->thread_entries + (size_t)options->cpu_count) *
               (RS_ACCOUNT_SIZE + HASH_ENTRY_OVERHEAD) +
           options->rows * sizeof(struct rs_row) + options->mappings * sizeof(struct rs_mapping) +
           options->learned_blocks * (sizeof(struct rs_learned) + HASH_ENTRY_OVERHEAD) +
           options->processes * (sizeof(struct rs_process) + sizeof(struct rs_table)) +
           (2ul * options->processes + dying_entries(options)) * HASH_ENTRY_OVERHEAD;
}

static void size_maps(const struct kernel *kernel, const struct kernel_options *options)
{
    const struct object *bpf = &kernel->bpf;
    const struct {
        struct bpf_map *map;
        uint32_t entries;
    } sizes[] = {
        {bpf->maps.cpus, options->cpu_count},
        {bpf->maps.rings, options->cpu_count},
        {bpf->maps.scratches, (uint32_t)kernel_scratch_count(options)},
        {bpf->maps.switched_threads, options->watched_threads},
        {bpf->maps.rows, options->rows},
        {bpf->maps.mappings, options->mappings},
        {bpf->maps.learned, options->learned_blocks},
        {bpf->maps.processes, options->processes},
        {bpf->maps.tables, options->processes},
        {bpf->maps.process_runtimes,
         kernel->tier == KERNEL_TIER_FULL ? MAX_RUNTIME_PROCESSES : preallocated_runtimes(options)},
        {bpf->maps.memos, options->memos},
        {bpf->maps.dying, dying_entries(options)},
    };
    /* The map of a part that is not loaded needs a size too. */
    struct bpf_map *map;
    bpf_object__for_each_map(map, bpf->handle)
        if (!bpf_map__max_entries(map))
            bpf_map__set_max_entries(map, 1);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        bpf_map__set_max_entries(sizes[i].map, MAX(sizes[i].entries, 1));
}

static const char *const lifecycle_programs[] = {
    "on_hotplug",        "on_fork",          "on_exit_thread", "on_free_thread",
    "on_choose_address", "on_change_cgroup", "on_exec",        NULL};

static int choose_programs(const struct object *bpf, const char *const *names)
{
    for (const char *const *name = names; *name; name++) {
        struct bpf_program *program = bpf_object__find_program_by_name(bpf->handle, *name);
        if (!program)
            return -ENOEXEC;
        bpf_program__set_autoload(program, true);
    }
    return 0;
}

/* Verifying takes time, so only what will be used is loaded. */
static int choose_core(const struct object *bpf, const struct kernel_options *options)
{
    struct bpf_program *program;
    bpf_object__for_each_program(program, bpf->handle)
        bpf_program__set_autoload(program, false);
    bpf_program__set_autoload(bpf->progs.identify_recorder, true);
    bpf_program__set_autoload(bpf->progs.name_address, true);
    if (options->listing_only) {
        bpf_program__set_autoload(bpf->progs.list_threads, true);
        return options->watched_threads ? choose_programs(bpf, watch_programs) : 0;
    }
    bpf_program__set_autoload(bpf->progs.identify_cgroup, true);
    bpf_program__set_autoload(bpf->progs.change_slots, true);
    bpf_program__set_autoload(bpf->progs.list_images, options->walks_runtimes);
    return choose_programs(bpf, lifecycle_programs);
}

static int choose_part(const struct object *bpf, const struct kernel_part *part, uint32_t entries)
{
    int status = choose_programs(bpf, part->programs);
    if (status)
        return status;
    if (part->map)
        bpf_map__set_max_entries(bpf_object__find_map_by_name(bpf->handle, part->map), entries);
    return part->configure ? part->configure(bpf->settings) : 0;
}

static int load(struct kernel *kernel, const struct kernel_options *options)
{
    struct object *bpf = &kernel->bpf;
    bpf->settings->wake_level = options->ring_size / 4;
    bpf->settings->private_cpus = options->private_cpus;
    bpf->settings->first_shared_scratch = kernel_scratch_count(options) - options->shared_scratches;
    bpf->settings->code_mask = rs_code_mask();
    bpf->settings->memo_mask = MAX(options->memos, 1) - 1;
    bpf->settings->copy_pages = options->copy_pages;
    bpf->settings->paged_copy_pages = options->paged_copy_pages;
    bpf->settings->shared_scratches = options->shared_scratches;
    bpf->settings->walks_runtimes = options->walks_runtimes;
    size_maps(kernel, options);
    int status = choose_core(bpf, options);
    for (size_t i = 0; status == 0 && i < options->part_count; i++)
        status = choose_part(bpf, options->parts[i], options->thread_entries);
    if (status)
        return status;
    return object_load(bpf);
}

static int prepare_recording(struct kernel *kernel, const struct kernel_options *options)
{
    const struct object *bpf = &kernel->bpf;
    void *cpus = mmap(NULL, kernel->cpu_count * sizeof(struct rs_cpu), PROT_READ | PROT_WRITE,
                      MAP_SHARED, bpf_map__fd(bpf->maps.cpus), 0);
    if (cpus == MAP_FAILED)
        return -errno;
    kernel->cpus = cpus;
    int status = rings_init(kernel, options->online);
    if (status)
        return status;
    return kernel_links_join(&kernel->lifecycle, kernel, 0, lifecycle_programs);
}

static int start(struct kernel *kernel, const struct kernel_options *options, struct error *error)
{
    int status = object_init(&kernel->bpf, kernel->tier);
    if (status)
        return error_system(error, status, "open the BPF object");
    status = load(kernel, options);
    if (status)
        return refusal_explain_load(status, kernel->tier, kernel->bpf.compiler, error);
    status = program_run(kernel->bpf.progs.identify_recorder, NULL, 0);
    if (status == -EPROTO)
        return error_set(error, status,
                         "cannot find where this kernel keeps a thread's registers. This is a bug "
                         "in Ringside; please report it with the kernel's version and config");
    if (status == 0)
        status = names_init(kernel);
    if (status == 0 && !options->listing_only)
        status = prepare_recording(kernel, options);
    return status ? refusal_explain_start(status, error) : 0;
}

int kernel_create(const struct kernel_options *options, struct kernel **result, struct error *error)
{
    int status = kernel_check_privileges(error);
    if (status)
        return status;
    /* For the programs, maps and links, each CPU's ring and events, and a few files. */
    unsigned descriptors = options->listing_only ? 44 : 72 + 4 * cpus_count(options->online);
    status = file_check_spare(descriptors, error);
    if (status)
        return status;
    status = kernel_check_btf(error);
    if (status)
        return status;
    locked_memory_raise_limit();
    struct kernel *kernel = calloc(1, sizeof(*kernel));
    if (!kernel)
        return error_system(error, -ENOMEM, "load the BPF programs");
    *kernel = (struct kernel){.tier = kernel_choose_tier(),
                              .names_link = -1,
                              .cpu_count = options->cpu_count,
                              .ring_size = options->ring_size,
                              .rings_fd = -1};
    status = start(kernel, options, error);
    if (status) {
        kernel_destroy(kernel);
        return status;
    }
    *result = kernel;
    return 0;
}

void kernel_destroy(struct kernel *kernel)
{
    if (!kernel)
        return;
    kernel_links_leave(&kernel->lifecycle, 0);
    rings_deinit(kernel);
    if (kernel->cpus)
        munmap(kernel->cpus, kernel->cpu_count * sizeof(struct rs_cpu));
    cleanup_close(&kernel->names_link);
    object_deinit(&kernel->bpf);
    free(kernel);
}

struct loaded {
    int (*next_id)(uint32_t after, uint32_t *id);
    uint32_t id;
};

/* The id is the second member of both kinds of information. */
static struct loaded identify(int fd, int (*next_id)(uint32_t, uint32_t *))
{
    uint32_t start[2] = {0};
    uint32_t size = sizeof(start);
    if (fd >= 0)
        bpf_obj_get_info_by_fd(fd, start, &size);
    return (struct loaded){next_id, start[1]};
}

void kernel_unload(struct kernel *kernel)
{
    ARRAY(struct loaded) objects = {0};
    struct bpf_program *program;
    struct bpf_map *map;
    bpf_object__for_each_program(program, kernel->bpf.handle)
        (void)array_push(&objects, identify(bpf_program__fd(program), bpf_prog_get_next_id));
    bpf_object__for_each_map(map, kernel->bpf.handle)
        (void)array_push(&objects, identify(bpf_map__fd(map), bpf_map_get_next_id));
    for (unsigned cpu = 0; cpu < kernel->cpu_count; cpu++)
        if (kernel->rings[cpu].reader)
            (void)array_push(&objects, identify(kernel->rings[cpu].fd, bpf_map_get_next_id));
    kernel_destroy(kernel);

    /* Asking for the next id takes no reference. Without CAP_SYS_ADMIN it fails, and ends this. */
    uint64_t deadline = clock_now() + UNLOAD_TIMEOUT_NS;
    array_for_each(object, &objects) {
        uint32_t id;
        while (object->id && object->next_id(object->id - 1, &id) == 0 && id == object->id &&
               clock_now() < deadline)
            clock_sleep(2 * NS_PER_MS);
    }
    array_free(&objects);
}

int kernel_identify_cgroup(struct kernel *kernel, int folder, struct rs_cgroup *cgroup)
{
    int status =
        program_run(kernel->bpf.progs.identify_cgroup, &(uint64_t){folder}, sizeof(uint64_t));
    *cgroup = kernel->bpf.shared->identified_cgroup;
    if (status)
        return status;
    return cgroup->id ? 0 : -ENOENT;
}
