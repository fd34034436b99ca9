#include "runtimes/dotnet/methods.h"

#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"
#include "runtimes/dotnet/method_rules.h"
#include "runtimes/job.h"

#define MAX_KEPT 16384
#define MAX_CODE_BYTES MIB
/* Of a longer method, only the part of this size around the sampled address is kept. */
#define CODE_PART (16 * KIB)

struct method_code {
    uint64_t start;
    size_t size;
    uint8_t bytes[];
};

/* Searches for a method, reads its code, or does both. */
struct method_job {
    struct runtime_job job;
    struct runtime_target *target; /* a reference, as is `module` */
    struct module *module;
    bool may_read_memory; /* it has the process's key, and not the file system's */
    bool needs_search;
    bool needs_code;
    struct method_search search;
    int status; /* -ENOEXEC if it needs the memory, and may not read that */
    struct method_code *code;
};

void dotnet_methods_init(struct dotnet_methods *methods, struct workers *workers,
                         struct runtime_target *target, struct method_layout layout)
{
    *methods = (struct dotnet_methods){.workers = workers, .target = target, .layout = layout};
}

static void drop_code(struct dotnet_methods *methods)
{
    array_for_each(known, &methods->known)
        free(TAKE(known->code));
    methods->code_bytes = 0;
}

void dotnet_methods_forget(struct dotnet_methods *methods)
{
    drop_code(methods);
    array_free(&methods->known);
}

void dotnet_methods_deinit(struct dotnet_methods *methods)
{
    dotnet_methods_forget(methods);
    if (methods->overdue)
        runtime_job_release(&TAKE(methods->overdue)->job);
}

size_t dotnet_methods_bytes(const struct dotnet_methods *methods)
{
    return array_bytes(&methods->known) + methods->code_bytes;
}

/* The file, which the JIT's code also has, outlasts the process. `process` may be NULL. */
static int read_code(struct method_job *job, const struct process_handle *process)
{
    const struct dotnet_method *method = &job->search.found;
    uint64_t offset = (job->search.address - method->start) / CODE_PART * CODE_PART;
    size_t size = MIN(method->size - offset, CODE_PART + WINDOWS_MAX_EPILOGUE);
    AUTO_FREE struct method_code *code = malloc(sizeof(*code) + size);
    if (!code)
        return -ENOMEM;
    *code = (struct method_code){method->start + offset, size};
    if (file_read_at(job->module->fd, code->bytes, size, code->start - job->search.bias)) {
        if (!process)
            return -ENOEXEC;
        if (!process_handle_read(process, code->start, code->bytes, size))
            return -EIO;
    }
    job->code = TAKE(code);
    return 0;
}

static int search_and_read(struct method_job *job)
{
    const struct process_handle *process = NULL;
    if (job->may_read_memory)
        process = runtime_target_await(job->target);
    if (job->needs_search) {
        int status = method_search_file(&job->search, job->module->fd);
        if (status == -ENOEXEC && process)
            status = method_search_memory(&job->search, process);
        if (status)
            return status;
    }
    if (!job->needs_code || job->search.found.is_stub)
        return 0;
    /* Without its code, the method is still worth knowing. */
    return read_code(job, process) == -ENOEXEC ? -ENOEXEC : 0;
}

static void run_job(struct runtime_job *base)
{
    struct method_job *job = (struct method_job *)base;
    job->status = search_and_read(job);
}

static void destroy_job(struct runtime_job *base)
{
    struct method_job *job = (struct method_job *)base;
    runtime_target_release(job->target);
    module_release(job->module);
    free(job->code);
    free(job);
}

/* Returns a reference to a job like `plan` that has run, or NULL. */
static struct method_job *run_and_await(struct dotnet_methods *methods,
                                        const struct method_job *plan)
{
    struct method_job *job = malloc(sizeof(*job));
    if (!job)
        return NULL;
    *job = *plan;
    job->target = runtime_target_hold(methods->target);
    module_hold(job->module);
    runtime_job_init(&job->job, methods->workers, run_job, destroy_job);
    bool is_started;
    if (job->may_read_memory)
        is_started = runtime_job_start(&job->job, runtime_target_key(job->target), NULL);
    else
        is_started = runtime_job_start(&job->job, workers_device_key(job->module->device),
                                       job->module->path);
    if (runtime_job_await(&job->job))
        return job;
    if (is_started)
        methods->overdue = job;
    else
        runtime_job_release(&job->job);
    return NULL;
}

/* The JIT's code is anonymous or in a memfd, and no file system can hold up a read of those. */
static bool is_on_file_system(const struct module *module)
{
    return module->fd >= 0 && strncmp(module->path, "/memfd:", strlen("/memfd:")) != 0;
}

/* Returns a reference to a job that has succeeded, or NULL. */
static struct method_job *ask_worker(struct dotnet_methods *methods, struct method_job plan)
{
    if (methods->overdue && !methods->overdue->job.has_run)
        return NULL;
    if (methods->overdue)
        runtime_job_release(&TAKE(methods->overdue)->job);
    struct method_job *job = NULL;
    if (is_on_file_system(plan.module)) {
        job = run_and_await(methods, &plan);
        if (!job)
            return NULL;
        if (job->status == -ENOEXEC)
            runtime_job_release(&TAKE(job)->job);
    }
    if (!job) {
        if (plan.needs_search && methods->reads + METHOD_READS_A_FRAME > METHOD_READS_A_STACK)
            return NULL;
        plan.may_read_memory = true;
        job = run_and_await(methods, &plan);
        if (!job)
            return NULL;
    }
    methods->reads += job->search.reads;
    if (job->status)
        runtime_job_release(&TAKE(job)->job);
    return job;
}

/* The start of the adjoining mappings that end with the frame's, as far as a method could reach. */
static uint64_t lowest_code(struct generated_frame frame)
{
    uint64_t lowest = frame.mapping->start;
    while (lowest && frame.address - lowest < 2 * METHOD_MAX_SIZE) {
        const struct mapping *below = process_find_mapping(frame.process, lowest - 1);
        if (!below)
            break;
        lowest = below->start;
    }
    return lowest;
}

/* `rank` is where the method belongs. NULL without memory. */
static struct known_method *insert(struct dotnet_methods *methods, size_t rank,
                                   const struct dotnet_method *method)
{
    const struct known_method *all = methods->known.items;
    bool overlaps = (rank && all[rank - 1].start + all[rank - 1].method.size > method->start) ||
                    (rank < methods->known.count && all[rank].start < method->start + method->size);
    /* What it overlaps is outdated, and so may others be. */
    if (overlaps || methods->known.count >= MAX_KEPT) {
        dotnet_methods_forget(methods);
        rank = 0;
    }
    if (array_reserve(&methods->known, 1))
        return NULL;
    struct known_method *known = &methods->known.items[rank];
    memmove(known + 1, known, (methods->known.count - rank) * sizeof(*known));
    methods->known.count++;
    *known = (struct known_method){.start = method->start, .method = *method};
    return known;
}

static void keep_code(struct dotnet_methods *methods, struct known_method *known,
                      struct method_code *code)
{
    if (methods->code_bytes > MAX_CODE_BYTES)
        drop_code(methods);
    if (known->code)
        methods->code_bytes -= known->code->size;
    free(known->code);
    known->code = code;
    methods->code_bytes += code->size;
}

/*
 * The method's code from `pc` on, as much as an epilogue could take. Empty if that is not at hand.
 */
static struct cursor code_from(const struct known_method *known, uint64_t pc)
{
    const struct method_code *code = known->code;
    size_t size = MIN(WINDOWS_MAX_EPILOGUE, known->start + known->method.size - pc);
    if (!code || pc < code->start || pc - code->start + size > code->size)
        return (struct cursor){0};
    return cursor_over(code->bytes + (pc - code->start), size);
}

static bool has_code(const struct known_method *known, uint64_t pc)
{
    return known->method.is_stub || code_from(known, pc).at;
}

static struct method_search search_for(const struct dotnet_methods *methods,
                                       struct generated_frame frame)
{
    return (struct method_search){.address = frame.address,
                                  .mapping_start = frame.mapping->start,
                                  .bias = frame.mapping->bias,
                                  .lowest = lowest_code(frame),
                                  .layout = methods->layout};
}

static struct known_method *find(struct dotnet_methods *methods, struct generated_frame frame,
                                 bool needs_code)
{
    size_t rank = array_rank(&methods->known, frame.address);
    struct known_method *known = rank ? &methods->known.items[rank - 1] : NULL;
    if (known && frame.address - known->start >= known->method.size)
        known = NULL;
    if (known && (!needs_code || has_code(known, frame.address)))
        return known;

    struct method_job plan = {.module = frame.mapping->module,
                              .needs_search = !known,
                              .needs_code = needs_code,
                              .search = search_for(methods, frame)};
    if (known)
        plan.search.found = known->method;
    struct method_job *job = ask_worker(methods, plan);
    if (!job)
        return NULL;
    if (!known)
        known = insert(methods, rank, &job->search.found);
    if (known && job->code)
        keep_code(methods, known, TAKE(job->code));
    runtime_job_release(&job->job);
    return known;
}

const struct dotnet_method *dotnet_methods_find(struct dotnet_methods *methods,
                                                struct generated_frame frame)
{
    const struct known_method *known = find(methods, frame, false);
    return known ? &known->method : NULL;
}

bool dotnet_methods_find_row(struct dotnet_methods *methods, struct generated_frame frame,
                             bool interrupted, struct cfi_row *row)
{
    uint64_t pc = frame.address;
    frame.address -= !interrupted;
    const struct known_method *known = find(methods, frame, interrupted);
    if (!known)
        return false;
    const struct dotnet_method *method = &known->method;
    if (method->is_unknown || (interrupted ? !has_code(known, pc) : method->is_stub))
        return false;
    return dotnet_method_row(method, pc, interrupted ? code_from(known, pc) : (struct cursor){0},
                             row);
}

bool dotnet_methods_teach(struct dotnet_methods *methods, struct generated_frame frame,
                          bool interrupted, struct code_lesson *lesson)
{
    uint64_t pc = frame.address;
    frame.address -= !interrupted;
    struct known_method *known = find(methods, frame, false);
    if (!known || lesson->time < known->taught_at)
        return false;
    known->taught_at = clock_now();
    if (dotnet_method_fill_lesson(&known->method, pc, interrupted, lesson))
        return true;
    dotnet_methods_forget(methods);
    return false;
}
