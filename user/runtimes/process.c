#include "runtimes/process.h"

#include "base/cleanup.h"
#include "os/clock.h"
#include "runtimes/registry.h"
#include "runtimes/stepper.h"

struct runtime_process *runtime_process_create(struct runtime_host *host, pid_t pid, uint64_t image)
{
    struct runtime_process *process = malloc(sizeof(*process));
    if (process)
        *process = (struct runtime_process){.host = host, .pid = pid, .image = image};
    return process;
}

/* `link` points to what points to the instance. */
static void detach(struct runtime_process *process, struct attached_runtime **link)
{
    struct attached_runtime *attached = *link;
    struct runtime_instance *instance = &attached->instance;
    *link = attached->next;
    if (process->generated.instance == instance)
        generated_code_deinit(&process->generated);
    if (instance->runtime->detach)
        instance->runtime->detach(instance);
    described_deinit(&instance->described);
    runtime_target_release(instance->target);
    module_release(instance->file.module);
    free(instance->state);
    free(attached);
}

static bool is_walked(const struct runtime_instance *instance)
{
    return runtime_is_walked(instance->runtime) && runtime_file_is_usable(instance->file);
}

/* Brings BPF's entry for the process into line with its instances. */
static void configure_kernel(struct runtime_process *process)
{
    struct kernel *kernel = process->host->kernel;
    if (!kernel)
        return;
    struct rs_runtimes known = {.image = process->image};
    for (const struct attached_runtime *each = process->attached; each; each = each->next) {
        if (!is_walked(&each->instance))
            continue;
        const struct runtime *runtime = each->instance.runtime;
        if (runtime->stepper)
            runtime->stepper->configure(&each->instance, &known);
        else
            runtime->configure(each->instance.file, &known);
        known.present |= 1ull << runtime->frame_kind;
    }
    if (!known.present) {
        if (process->configured_at)
            kernel_remove_runtimes(kernel, process->pid, process->image);
        process->configured_at = 0;
        return;
    }
    process->configured_at = UINT64_MAX;
    if (process->image && kernel_set_runtimes(kernel, process->pid, &known) == 0)
        process->configured_at = clock_now();
}

void runtime_process_destroy(struct runtime_process *process)
{
    if (!process)
        return;
    while (process->attached)
        detach(process, &process->attached);
    configure_kernel(process);
    runtime_shared_charge(process->host->shared, &process->charged, 0);
    free(process);
}

static struct attached_runtime *find_attached(const struct runtime_process *process,
                                              const struct runtime *runtime)
{
    struct attached_runtime *attached = process->attached;
    while (attached && attached->instance.runtime != runtime)
        attached = attached->next;
    return attached;
}

static void give_file(struct runtime_instance *instance, struct runtime_file file)
{
    if (instance->file.module || !file.module)
        return;
    instance->file = file;
    module_hold(file.module);
}

struct attached_runtime *runtime_process_attach(struct runtime_process *process,
                                                const struct runtime *runtime,
                                                struct runtime_file file)
{
    struct attached_runtime *known = find_attached(process, runtime);
    if (known) {
        give_file(&known->instance, file);
        return known;
    }
    struct runtime_host *host = process->host;
    AUTO_FREE struct attached_runtime *attached = malloc(sizeof(*attached));
    AUTO_FREE void *state = calloc(1, MAX(runtime->state_size, 1));
    if (!attached || !state)
        return NULL;
    struct runtime_target *target = runtime_target_create(host->shared, process->pid);
    if (!target)
        return NULL;
    *attached = (struct attached_runtime){
        .instance = {runtime, host->shared, TAKE(state), .target = target, .tid = process->pid,
                     .sources = &host->sources, .described = {host->shared}},
        .next = process->attached};
    give_file(&attached->instance, file);
    if (runtime->attach)
        runtime->attach(&attached->instance);
    process->attached = TAKE(attached);
    return process->attached;
}

void runtime_process_attach_walked(struct runtime_process *process,
                                   const struct runtime_files *files)
{
    bool has_news = process->configured_at == UINT64_MAX;
    array_for_each(file, &files->found) {
        const struct runtime *runtime = file->finding->runtime;
        const struct attached_runtime *known = find_attached(process, runtime);
        if (!runtime_is_walked(runtime) || (known && known->instance.file.module))
            continue;
        struct attached_runtime *attached = runtime_process_attach(process, runtime, *file);
        if (attached && runtime->stepper && is_walked(&attached->instance))
            runtime->stepper->find_code(&attached->instance);
        has_news = true;
    }
    if (has_news)
        configure_kernel(process);
}

struct runtime_instance *runtime_process_find_stepper(struct runtime_process *process,
                                                      uint64_t address)
{
    for (struct attached_runtime *each = process->attached; each; each = each->next) {
        const struct stepper *stepper = each->instance.runtime->stepper;
        if (!stepper || !is_walked(&each->instance))
            continue;
        if (stepper->find_code(&each->instance))
            configure_kernel(process);
        if (stepper->owns_code(&each->instance, address))
            return &each->instance;
    }
    return NULL;
}

/* Detaches each instance that has a file, if `is_gone` says so of that. */
static void detach_if(struct runtime_process *process,
                      bool (*is_gone)(struct runtime_file file, const void *context),
                      const void *context)
{
    bool has_news = false;
    for (struct attached_runtime **link = &process->attached; *link;) {
        struct runtime_file file = (*link)->instance.file;
        if (!file.module || !is_gone(file, context)) {
            link = &(*link)->next;
            continue;
        }
        detach(process, link);
        has_news = true;
    }
    if (has_news)
        configure_kernel(process);
}

struct mapping_list {
    const struct mapping *items;
    size_t count;
};

/* A file that was read again from /proc may have another module. */
static bool is_not_among(struct runtime_file file, const void *context)
{
    const struct mapping_list *list = context;
    for (const struct mapping *each = list->items; each < list->items + list->count; each++)
        if (each->bias == file.bias && module_is_same_file(each->module, file.module))
            return false;
    return true;
}

void runtime_process_confirm(struct runtime_process *process, const struct mapping *mappings,
                             size_t count)
{
    if (count)
        detach_if(process, is_not_among, &(struct mapping_list){mappings, count});
}

static bool is_same_file(struct runtime_file file, const void *context)
{
    return module_is_same_file(file.module, context);
}

void runtime_process_note_unmapped(struct runtime_process *process, const struct module *module)
{
    generated_code_note_unmapped(&process->generated, module);
    detach_if(process, is_same_file, module);
}

bool runtime_process_must_hand_on(const struct runtime_process *parent, uint64_t time)
{
    for (const struct attached_runtime *each = parent->attached; each; each = each->next)
        if (each->instance.runtime->fork)
            return true;
    /* BPF copies to a child only what it knows of the parent by then. */
    return parent->configured_at > time;
}

void runtime_process_inherit(struct runtime_process *child, const struct runtime_process *parent)
{
    for (const struct attached_runtime *each = parent->attached; each; each = each->next) {
        const struct runtime *runtime = each->instance.runtime;
        if (!runtime_is_walked(runtime) && !runtime->fork)
            continue;
        struct attached_runtime *own = runtime_process_attach(child, runtime, each->instance.file);
        if (own && runtime->fork)
            runtime->fork(&own->instance, &each->instance);
    }
    configure_kernel(child);
}

void runtime_process_sweep(struct runtime_process *process, uint64_t now)
{
    size_t bytes = sizeof(*process) + generated_code_sweep(&process->generated);
    for (struct attached_runtime *each = process->attached; each; each = each->next) {
        const struct runtime *runtime = each->instance.runtime;
        bytes += sizeof(*each) + runtime->state_size;
        described_sweep(&each->instance.described, now);
        if (runtime->sweep && !process->ended_at)
            runtime->sweep(&each->instance, now);
    }
    runtime_shared_charge(process->host->shared, &process->charged, bytes);
}
