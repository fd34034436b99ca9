#include "runtimes/detect.h"

#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/jit/perf_map.h"
#include "runtimes/job.h"
#include "runtimes/registry.h"

#define RETRY_NS NS_PER_SECOND
#define MAX_TRIES 8
#define NAMES_A_PASS 64

/* One look into a file. The module has a reference. */
struct detection {
    struct runtime_job job;
    struct module_findings handle;
    struct module *module;     /* a reference, until the job has run */
    struct detection *earlier; /* a look that failed, which other threads may still be reading */
    unsigned tries;
    uint64_t retry_at; /* 0 unless a read or an allocation failed, and another try is allowed */
    ARRAY(struct runtime_finding) findings;
};

static struct detection *detection_of(struct module_findings *handle)
{
    return handle ? (void *)((char *)handle - offsetof(struct detection, handle)) : NULL;
}

/* Returns false without memory. */
static bool try_runtime(struct detection *detection, struct file_scan *scan,
                        const struct runtime *runtime)
{
    if (runtime->export && !file_scan_find(scan, runtime->export).address)
        return true;
    bool is_hidden = runtime->export && !elf_exports_find(&scan->dynamic, runtime->export);
    scan->exports = is_hidden ? scan->full : scan->dynamic;
    AUTO_FREE void *facts = calloc(1, MAX(runtime->facts_size, 1));
    if (!facts)
        return false;
    struct runtime_finding finding = {.runtime = runtime, .facts = facts};
    if (runtime->detect && !runtime->detect(scan, &finding))
        return true;
    if (array_push(&detection->findings, finding))
        return false;
    facts = NULL;
    return true;
}

/* Nearly every file holds none, and is done with after one pass over its symbols' names. */
static bool try_runtimes(struct detection *detection, struct file_scan *scan)
{
    bool had_memory = true;
    for (const struct runtime *const *next = runtime_registry; *next;) {
        const char *exports[NAMES_A_PASS];
        size_t count = 0;
        for (; count < NAMES_A_PASS && next[count]; count++)
            exports[count] = next[count]->export;
        uint64_t mentioned = elf_exports_mention(&scan->dynamic, exports, count) |
                             elf_exports_mention(&scan->full, exports, count);
        for (size_t i = 0; i < count; i++, next++)
            if (!exports[i] || mentioned >> i & 1)
                had_memory &= try_runtime(detection, scan, *next);
    }
    return had_memory;
}

static void look_into_file(struct runtime_job *job)
{
    struct detection *detection = (struct detection *)job;
    unsigned failures = elf_failure_count();
    bool had_memory = true;
    struct file_scan scan;
    if (file_scan_init(&scan, detection->module) == 0)
        had_memory = try_runtimes(detection, &scan);
    file_scan_deinit(&scan);
    if ((!had_memory || elf_failure_count() != failures) && detection->tries < MAX_TRIES)
        detection->retry_at = clock_now() + RETRY_NS;
    module_release(TAKE(detection->module));
}

static void destroy_detection(struct runtime_job *job)
{
    struct detection *detection = (struct detection *)job;
    array_for_each(finding, &detection->findings)
        free(finding->facts);
    array_free(&detection->findings);
    module_release(detection->module);
    free(detection);
}

static void release_findings(struct module_findings *handle)
{
    for (struct detection *detection = detection_of(handle); detection;) {
        struct detection *earlier = detection->earlier;
        runtime_job_release(&detection->job);
        detection = earlier;
    }
}

static bool is_due_again(const struct detection *detection)
{
    return detection->job.has_run && detection->retry_at && clock_now() > detection->retry_at;
}

/* Never waits. If two threads order at once, one's job goes unused. */
static void order_detection(struct module *module)
{
    struct module_findings *present = module->runtimes;
    struct detection *earlier = detection_of(present);
    if (module->kind != MODULE_ELF || (earlier && !is_due_again(earlier)))
        return;
    struct detection *detection = malloc(sizeof(*detection));
    if (!detection)
        return;
    *detection = (struct detection){.handle = {release_findings},
                                    .module = module_hold(module),
                                    .earlier = earlier,
                                    .tries = earlier ? earlier->tries + 1 : 1};
    runtime_job_init(&detection->job, module->workers, look_into_file, destroy_detection);
    bool is_kept =
        runtime_job_start(&detection->job, workers_device_key(module->device), module->path);
    if (is_kept)
        is_kept = atomic_compare_exchange_strong(&module->runtimes, &present, &detection->handle);
    if (!is_kept)
        runtime_job_release(&detection->job);
}

/* NULL unless the file has been read through. */
static const struct detection *await_detection(const struct module *module)
{
    struct detection *detection = detection_of(module->runtimes);
    if (!detection || !runtime_job_await(&detection->job))
        return NULL;
    return detection->retry_at ? NULL : detection;
}

bool module_has_runtime(struct module *module)
{
    order_detection(module);
    const struct detection *detection = await_detection(module);
    return detection && detection->findings.count;
}

static size_t rank_of(const struct runtime_file *file)
{
    size_t rank = 0;
    while (runtime_registry[rank] != file->finding->runtime)
        rank++;
    return rank;
}

static int compare_ranks(const void *left, const void *right)
{
    return COMPARE(rank_of(left), rank_of(right));
}

/* The lowest mapping wins: a program's own symbols come before its libraries'. */
static void add_unless_found(struct runtime_files *files, struct runtime_file file)
{
    array_for_each(earlier, &files->found)
        if (earlier->finding->runtime == file.finding->runtime)
            return;
    files->is_partial |= array_push(&files->found, file) != 0;
}

/* A runtime may map a part of its own code a second time, where none of its data is in reach. */
static bool is_partial_copy(const struct mapping *mapping, const struct mapping *all, size_t count)
{
    for (const struct mapping *each = all; each < all + count; each++)
        if (each->bias != mapping->bias &&
            each->end - each->start > mapping->end - mapping->start &&
            module_is_same_file(each->module, mapping->module))
            return true;
    return false;
}

static void add_mapping(struct runtime_files *files, const struct mapping *mapping,
                        const struct mapping *all, size_t count)
{
    struct runtime_file file = {mapping->module, mapping->bias, mapping->start, NULL};
    if (file.module->kind == MODULE_GENERATED && !files->jitdump.module &&
        jitdump_is_path(file.module->path))
        files->jitdump = file;
    if (file.module->kind != MODULE_ELF)
        return;
    const struct detection *detection = await_detection(file.module);
    if (!detection) {
        files->is_partial = true;
        return;
    }
    if (detection->findings.count && is_partial_copy(mapping, all, count))
        return;
    array_for_each(finding, &detection->findings) {
        file.finding = finding;
        add_unless_found(files, file);
    }
}

struct runtime_files runtime_files_find(const struct mapping *mappings, size_t count)
{
    for (size_t i = 0; i < count; i++)
        order_detection(mappings[i].module);
    struct runtime_files files = {0};
    for (size_t i = 0; i < count; i++)
        add_mapping(&files, &mappings[i], mappings, count);
    array_sort(&files.found, compare_ranks);
    return files;
}

void runtime_files_deinit(struct runtime_files *files)
{
    array_free(&files->found);
}

struct runtime_file runtime_files_generator(const struct runtime_files *files)
{
    array_for_each(file, &files->found)
        if (file->finding->runtime->names)
            return *file;
    return (struct runtime_file){0};
}
