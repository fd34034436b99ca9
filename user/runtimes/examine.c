#include "runtimes/examine.h"

#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "kernel/threads.h"
#include "runtimes/detect.h"
#include "runtimes/jit/perf_map.h"
#include "runtimes/registry.h"
#include "runtimes/unreadable_code.h"

/* NULL if the process lacks nothing. */
static const char *check_runtime(const struct process_handle *process, struct runtime_file file,
                                 struct error *problem)
{
    const struct runtime *runtime = file.finding->runtime;
    if (!runtime_file_is_usable(file))
        return file.finding->problem.text;
    if (!runtime->check || runtime->check(process, file, problem) == 0)
        return NULL;
    return problem->text;
}

static bool is_first_of_its_name(const struct unreadable_watch *watch,
                                 const struct unreadable_file *file)
{
    const struct unreadable_file *first = watch->files.items;
    while (strcmp(first->code.name, file->code.name) != 0)
        first++;
    return first == file;
}

static void report_unreadable(const struct process_facts *facts,
                              void (*report)(void *context, const char *runtime,
                                             const char *problem),
                              void *context)
{
    CLEANUP(unreadable_watch_deinit)
    struct unreadable_watch watch =
        unreadable_watch_make(facts->mappings.items, facts->mappings.count);
    array_for_each(file, &watch.files) {
        struct error problem;
        unreadable_code_explain(&file->code, &problem);
        if (is_first_of_its_name(&watch, file))
            report(context, file->code.name, problem.text);
    }
}

int runtimes_examine(int procfs, const struct process_facts *facts,
                     void (*report)(void *context, const char *runtime, const char *problem),
                     void *context)
{
    CLEANUP(process_handle_deinit) struct process_handle process;
    int status = process_handle_init(&process, procfs, facts->pid);
    if (status)
        return status;
    size_t threads = facts->threads.count;
    status =
        process_handle_open(&process, threads ? facts->threads.items[threads - 1].tid : facts->pid);
    if (status)
        return status;
    CLEANUP(runtime_files_deinit)
    struct runtime_files files = runtime_files_find(facts->mappings.items, facts->mappings.count);
    struct error problem;
    array_for_each(file, &files.found)
        if (!file->finding->runtime->is_unreadable)
            report(context, file->finding->runtime->name, check_runtime(&process, *file, &problem));
    report_unreadable(facts, report, context);

    if (files.jitdump.module) {
        status = jitdump_check(&process, files.jitdump.module->fd, &problem);
        report(context, "jitdump", status ? problem.text : NULL);
        return 0;
    }
    AUTO_CLOSE int map = perf_map_open(&process);
    if (map < 0)
        perf_map_explain(map, &problem);
    if (map != -ENOENT)
        report(context, "perf map", map < 0 ? problem.text : NULL);
    return 0;
}

int runtimes_check_objects(struct kernel *kernel, struct error *error)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    for (size_t i = 0; runtime_registry[i]; i++) {
        const struct runtime *runtime = runtime_registry[i];
        if (!runtime->bpf_object)
            continue;
        int status = kernel_list_with_object(kernel, runtime->bpf_object, getpid(), &text);
        if (status == 0)
            continue;
        text.size = 0;
        buffer_printf(&text, "look at a %s before asking for its names", runtime->name);
        return error_system(error, status, buffer_text(&text));
    }
    return 0;
}

void runtimes_put_object_users(struct buffer *out)
{
    for (size_t i = 0; runtime_registry[i]; i++)
        if (runtime_registry[i]->bpf_object)
            buffer_printf(out, " and %ss", runtime_registry[i]->name);
}
