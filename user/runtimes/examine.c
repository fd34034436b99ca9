#include "runtimes/examine.h"

#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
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
