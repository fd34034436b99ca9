#include "runtimes/generated.h"

#include "runtimes/jit/name_fetcher.h"

#define MAX_NAMED_MODULES 1024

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
    return true;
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
