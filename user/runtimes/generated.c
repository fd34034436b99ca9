#include "runtimes/generated.h"

#include "base/cleanup.h"
#include "runtimes/jit/name_fetcher.h"
#include "runtimes/job.h"

#define MAX_NAMED_MODULES 1024

struct stepping_choice {
    struct runtime_job job;
    struct runtime_target *target; /* a reference */
    struct runtime_file file;      /* with a reference to its module */
    enum runtime_stepping result;
};

static void choose_stepping(struct runtime_job *job)
{
    struct stepping_choice *choice = (struct stepping_choice *)job;
    const struct process_handle *process = runtime_target_await(choice->target);
    if (process)
        choice->result = choice->file.finding->runtime->choose_stepping(process, choice->file);
}

static void destroy_choice(struct runtime_job *job)
{
    struct stepping_choice *choice = (struct stepping_choice *)job;
    runtime_target_release(choice->target);
    module_release(choice->file.module);
    free(choice);
}

static struct stepping_choice *order_choice(const struct runtime_instance *instance)
{
    struct stepping_choice *choice = malloc(sizeof(*choice));
    if (!choice)
        return NULL;
    *choice = (struct stepping_choice){.target = runtime_target_hold(instance->target),
                                       .file = instance->file,
                                       .result = STEP_IMPOSSIBLE};
    module_hold(choice->file.module);
    runtime_job_init(&choice->job, instance->shared->workers, choose_stepping, destroy_choice);
    if (runtime_job_start(&choice->job, runtime_target_key(choice->target), NULL))
        return choice;
    runtime_job_release(&choice->job);
    return NULL;
}

static bool make_contact(struct generated_code *code, struct runtime_file jitdump, pid_t tid)
{
    const struct runtime_instance *instance = code->instance;
    const struct runtime *runtime = instance->runtime;
    if (!runtime_target_open(instance->target, tid, instance->file.landmark))
        return false;
    code->follows_jitdump = jitdump.module && runtime->jitdump_names;
    code->fetcher =
        name_fetcher_create(instance->shared, instance->target,
                            code->follows_jitdump ? runtime->jitdump_names : runtime->names,
                            code->follows_jitdump ? jitdump : instance->file);
    if (!code->fetcher)
        return false;
    code->stepping = runtime->stepping;
    if (!runtime->choose_stepping)
        return true;
    code->choice = order_choice(instance);
    return code->choice != NULL;
}

bool generated_code_begin(struct generated_code *code, struct runtime_instance *instance,
                          struct runtime_file jitdump, pid_t tid)
{
    *code = (struct generated_code){.instance = instance,
                                    .jitdump = jitdump.module ? jitdump.module->serial : 0,
                                    .stepping = STEP_IMPOSSIBLE};
    /* A runtime that keeps frame pointers does so in every version, and may still list its code. */
    if (instance->file.module && !runtime_file_is_usable(instance->file) &&
        instance->runtime->stepping != STEP_BY_FRAME_POINTER)
        return true;
    if (make_contact(code, jitdump, tid))
        return true;
    generated_code_deinit(code);
    return false;
}

static void drop_named_modules(struct generated_code *code)
{
    map_for_each(entry, &code->named_modules)
        module_release(entry->pointer);
    map_deinit(&code->named_modules);
}

void generated_code_deinit(struct generated_code *code)
{
    drop_named_modules(code);
    code_pages_deinit(&code->pages);
    name_fetcher_dismiss(code->fetcher);
    if (code->choice)
        runtime_job_release(&code->choice->job);
    *code = (struct generated_code){0};
}

void generated_code_begin_stack(struct generated_code *code, const struct rs_stack_event *event)
{
    if (!code->fetcher || !code->instance->runtime->begin_stack)
        return;
    uint64_t replacements = name_fetcher_replacements(code->fetcher);
    bool has_changed = event->unmapped_at > code->unmapped_at || replacements != code->replacements;
    code->unmapped_at = MAX(code->unmapped_at, event->unmapped_at);
    code->replacements = replacements;
    code->instance->runtime->begin_stack(code->instance, has_changed);
}

void generated_code_note_unmapped(struct generated_code *code, const struct module *module)
{
    if (code->follows_jitdump && code->jitdump == module->serial)
        name_fetcher_finish(code->fetcher);
}

size_t generated_code_sweep(struct generated_code *code)
{
    if (code->named_modules.count > MAX_NAMED_MODULES)
        drop_named_modules(code);
    return code->named_modules.count * 2 * sizeof(struct module) + code_pages_sweep(&code->pages);
}

enum runtime_stepping generated_code_stepping(struct generated_code *code)
{
    if (!code->choice)
        return code->stepping;
    if (!runtime_job_await(&code->choice->job))
        return STEP_IMPOSSIBLE;
    code->stepping = code->choice->result;
    runtime_job_release(&TAKE(code->choice)->job);
    return code->stepping;
}

struct module *generated_code_module(struct generated_code *code, struct generated_frame *frame)
{
    const struct mapping *mapping = frame->mapping;
    if (!code->fetcher)
        return mapping->module;
    name_fetcher_touch(code->fetcher);
    const struct runtime *runtime = code->instance->runtime;
    if (runtime->find_name_address && !runtime->find_name_address(code->instance, frame))
        return mapping->module;
    uint64_t key = mapping->module->serial * 0x9e3779b97f4a7c15ull ^ mapping->bias;
    struct module *named = map_get_pointer(&code->named_modules, key);
    if (named)
        return named;
    named = name_fetcher_module(code->fetcher, mapping->module, mapping->bias, runtime->language);
    if (named && map_put_pointer(&code->named_modules, key, named) == 0)
        return named;
    module_release(named);
    return mapping->module;
}
