#include "runtimes/unreadable_code.h"

#include "base/cleanup.h"
#include "runtimes/detect.h"

static void add_files(struct unreadable_watch *watch, const struct module *module,
                      const struct unreadable_facts *facts)
{
    for (size_t i = 0; i < facts->count; i++)
        (void)array_push(&watch->files, (struct unreadable_file){module->serial, facts->found[i]});
}

/* A search of all the mappings together would give only the first file of the plug-in. */
struct unreadable_watch unreadable_watch_make(const struct mapping *mappings, size_t count)
{
    struct unreadable_watch watch = {0};
    for (size_t i = 0; i < count; i++) {
        if (i && mappings[i].module == mappings[i - 1].module)
            continue;
        CLEANUP(runtime_files_deinit)
        struct runtime_files files = runtime_files_find(&mappings[i], 1);
        watch.has_other_generator |= runtime_files_generator(&files).module != NULL;
        array_for_each(file, &files.found)
            if (file->finding->runtime->is_unreadable)
                add_files(&watch, file->module, file->finding->facts);
    }
    return watch;
}

void unreadable_watch_deinit(struct unreadable_watch *watch)
{
    array_free(&watch->files);
}

static bool has_frame_in(const struct unreadable_file *file, const struct code_address *frames,
                         size_t count)
{
    const struct address_range *ranges = file->code.ranges;
    for (const struct code_address *frame = frames; frame < frames + count; frame++) {
        if (!frame->module || frame->module->serial != file->module)
            continue;
        for (size_t i = 0; i < UNREADABLE_MAX_RANGES; i++)
            if (frame->address >= ranges[i].start && frame->address < ranges[i].end)
                return true;
    }
    return false;
}

/* Such a stack cannot show whose code it is in. An interpreter's frames have no `identify`. */
static bool is_cut_in_generated_code(const struct code_address *frames, size_t count)
{
    const struct module *module = count ? frames[count - 1].module : NULL;
    return module && module->kind == MODULE_GENERATED &&
           (!module->names || module->names->identify);
}

void unreadable_watch_check(struct unreadable_watch *watch, struct runtime_shared *shared,
                            pid_t pid, const struct code_address *frames, size_t count)
{
    bool is_in_any_jit = !watch->has_other_generator && is_cut_in_generated_code(frames, count);
    for (size_t i = watch->files.count; i-- > 0;) {
        struct unreadable_file *file = &watch->files.items[i];
        if (!(is_in_any_jit && file->code.generates_code) && !has_frame_in(file, frames, count))
            continue;
        struct error problem;
        unreadable_code_explain(&file->code, &problem);
        runtime_shared_warn(shared, pid, problem.text);
        *file = watch->files.items[--watch->files.count];
    }
}

void unreadable_code_explain(const struct unreadable_code *code, struct error *problem)
{
    if (code->map_option)
        error_format(problem,
                     "Ringside cannot read %s, so only the functions that it has compiled can be "
                     "named, and only if it was started with %s",
                     code->name, code->map_option);
    else
        error_format(problem, "Ringside cannot read %s, so stacks lack the functions that it runs",
                     code->name);
}
