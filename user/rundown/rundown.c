#include "rundown/rundown.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "model/command_line.h"
#include "os/cgroup_paths.h"
#include "os/clock.h"
#include "os/process_handle.h"
#include "rundown/moved_text.h"

/* What reading one process works with. */
struct source {
    int procfs;
    struct process_handle process;
    struct module_cache *modules;
    /* module_cache_get or module_cache_order */
    struct module *(*find_module)(struct module_cache *, const struct module_request *);
    struct buffer text;
};

static int read_threads(struct source *source, struct process_facts *facts)
{
    CLEANUP(pid_list_deinit) struct pid_list tids = {0};
    int status = procfs_list_threads(source->procfs, facts->pid, &tids);
    if (status)
        return status;
    const struct buffer *text = &source->text;
    array_for_each(tid, &tids.pids) {
        status = process_handle_load_thread(&source->process, *tid, "comm", &source->text);
        if (shortage_explains(status))
            return status;
        if (status || text->size == 0)
            continue;
        struct thread_name thread = {.tid = *tid};
        memcpy(thread.name, text->data, MIN(text->size - 1, sizeof(thread.name) - 1));
        if (array_push(&facts->threads, thread))
            return -ENOMEM;
    }
    return 0;
}

static int parse_mappings(const struct source *source, pid_t tid, char *text,
                          struct process_facts *facts)
{
    array_for_each(mapping, &facts->mappings)
        module_release(mapping->module);
    facts->mappings.count = 0;
    struct procfs_mapping range;
    struct module_request request = {
        .tid = tid, .time = clock_now(), .mapping = &range, .may_open = true};
    CLEANUP(moved_text_deinit) struct moved_text moved = {0};
    for (struct procfs_access access; procfs_next_range(&text, &range, &access);) {
        if (strcmp(range.path, "[vsyscall]") == 0)
            continue;
        moved_text_note(&moved, &range, access);
        if (!access.executes)
            continue;
        struct module *module = source->find_module(source->modules, &request);
        if (!module || array_push(&facts->mappings, mapping_make(&range, module))) {
            module_release(module);
            return -ENOMEM;
        }
    }
    moved_text_restore(&moved, source->modules, tid, facts);
    return 0;
}

int rundown_parse_mappings(struct module_cache *modules, pid_t tid, char *text,
                           struct process_facts *facts)
{
    struct source source = {.modules = modules, .find_module = module_cache_get};
    return parse_mappings(&source, tid, text, facts);
}

void rundown_settle(struct module_cache *modules, struct process_facts *facts)
{
    array_for_each(mapping, &facts->mappings) {
        struct module *stand_in = mapping->module;
        struct module *module = module_cache_settle(modules, stand_in);
        if (module == stand_in)
            continue;
        struct procfs_mapping range = {
            .start = mapping->start, .end = mapping->end, .offset = mapping->offset};
        mapping->bias = module_bias(module, &range);
        mapping->module = module_hold(module);
        module_release(stand_in);
    }
}

static void mark_program(const struct source *source, pid_t tid, struct process_facts *facts)
{
    char link[32];
    char path[PATH_MAX] = {0};
    snprintf(link, sizeof(link), "task/%d/exe", tid);
    if (readlinkat(source->process.folder, link, path, sizeof(path) - 1) <= 0)
        return;
    array_for_each(mapping, &facts->mappings)
        mapping->is_program = module_has_path(mapping->module, path);
}

static char *read_command(struct source *source, pid_t tid)
{
    struct buffer *text = &source->text;
    process_handle_load_thread(&source->process, tid, "cmdline", text);
    return command_line_from_text((const char *)text->data, text->size);
}

char *rundown_read_cgroup(int procfs, pid_t tid)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    if (procfs_load(procfs, tid, "cgroup", &text) || !*buffer_text(&text))
        return strdup("");
    return strdup(cgroup_line_choose((char *)text.data));
}

static int read_outline(struct source *source, struct process_facts *facts, char *state)
{
    int code = process_handle_init(&source->process, source->procfs, facts->pid);
    if (code)
        return code;
    struct procfs_status status;
    code = procfs_read_status(source->procfs, facts->pid, &status);
    if (code)
        return code;
    facts->parent = status.parent;
    *state = status.state;
    return read_threads(source, facts);
}

static int read_facts(struct source *source, struct process_facts *facts)
{
    char state = 0;
    int status = read_outline(source, facts, &state);
    if (status)
        return shortage_explains(status) ? status : -ESRCH;
    /* Before the mappings, so that they show any exec whose arguments these are. */
    facts->command = read_command(source, facts->pid);
    pid_t tid = process_handle_load_maps(&source->process, &source->text);
    facts->read_at = clock_now();
    if (tid < 0)
        return tid;
    if (!*buffer_text(&source->text) ||
        parse_mappings(source, tid, (char *)source->text.data, facts))
        return -ENOMEM;
    /* The main thread's exit has been and gone, so no notice will take it off the list. */
    if (state == 'Z' && facts->threads.count && facts->threads.items[0].tid == facts->pid)
        facts->threads.items[0] = facts->threads.items[--facts->threads.count];
    mark_program(source, tid, facts);
    if (tid != facts->pid) {
        free(facts->command);
        facts->command = read_command(source, tid);
    }
    facts->cgroup = rundown_read_cgroup(source->procfs, tid);
    return 0;
}

static int read_process(struct source *source, pid_t pid, struct process_facts **result)
{
    struct process_facts *facts = calloc(1, sizeof(*facts));
    if (!facts)
        return -ENOMEM;
    facts->pid = pid;
    facts->asked_at = clock_now();
    int status = read_facts(source, facts);
    process_handle_deinit(&source->process);
    buffer_deinit(&source->text);
    if (status)
        process_facts_destroy(facts);
    else
        *result = facts;
    return status;
}

int rundown_read_process(int procfs, struct module_cache *modules, pid_t pid,
                         struct process_facts **result)
{
    struct source source = {.procfs = procfs, .modules = modules, .find_module = module_cache_get};
    return read_process(&source, pid, result);
}

int rundown_order_process(int procfs, struct module_cache *modules, pid_t pid,
                          struct process_facts **result)
{
    struct source source = {
        .procfs = procfs, .modules = modules, .find_module = module_cache_order};
    return read_process(&source, pid, result);
}
