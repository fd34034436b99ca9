#include "rundown/rundown.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/shortage.h"
#include "os/cgroup_paths.h"
#include "os/clock.h"

#define MAX_COMMAND_SIZE 1024

static int read_threads(int procfs, struct process_facts *facts)
{
    CLEANUP(pid_list_deinit) struct pid_list tids = {0};
    CLEANUP(buffer_deinit) struct buffer text = {0};
    int status = procfs_list_threads(procfs, facts->pid, &tids);
    array_for_each(tid, &tids.pids) {
        int loaded = status ? status : procfs_load(procfs, *tid, "comm", &text);
        status = shortage_explains(loaded) ? loaded : status;
        if (loaded || text.size == 0)
            continue;
        struct thread_name thread = {.tid = *tid};
        memcpy(thread.name, text.data, MIN(text.size - 1, sizeof(thread.name) - 1));
        status = array_push(&facts->threads, thread);
    }
    return status;
}

/* Once the main thread has exited, only the others show the memory. Returns which one did. */
static pid_t load_maps(int procfs, const struct process_facts *facts, struct buffer *text)
{
    array_for_each(thread, &facts->threads) {
        int status = procfs_load(procfs, thread->tid, "maps", text);
        if (status == -EACCES || shortage_explains(status))
            return status;
        if (status == 0 && text->size)
            return thread->tid;
    }
    return -ESRCH;
}

int rundown_parse_mappings(struct module_cache *modules, pid_t tid, char *text,
                           struct process_facts *facts)
{
    array_for_each(mapping, &facts->mappings)
        module_release(mapping->module);
    facts->mappings.count = 0;
    struct procfs_mapping range;
    struct module_request request = {
        .tid = tid, .time = clock_now(), .mapping = &range, .may_open = true};
    while (procfs_next_mapping(&text, &range)) {
        if (strcmp(range.path, "[vsyscall]") == 0)
            continue;
        struct module *module = module_cache_get(modules, &request);
        if (!module || array_push(&facts->mappings, mapping_make(&range, module))) {
            module_release(module);
            return -ENOMEM;
        }
    }
    return 0;
}

static void mark_program(int procfs, pid_t tid, struct process_facts *facts)
{
    char link[32];
    char path[PATH_MAX] = {0};
    snprintf(link, sizeof(link), "%d/exe", tid);
    if (readlinkat(procfs, link, path, sizeof(path) - 1) <= 0)
        return;
    array_for_each(mapping, &facts->mappings)
        mapping->is_program = module_has_path(mapping->module, path);
}

static char *read_command(int procfs, pid_t tid, struct buffer *text)
{
    procfs_load(procfs, tid, "cmdline", text);
    text->size = MIN(text->size, MAX_COMMAND_SIZE);
    while (text->size && text->data[text->size - 1] == '\0')
        text->size--;
    for (size_t i = 0; i < text->size; i++)
        text->data[i] = text->data[i] ? text->data[i] : ' ';
    return strdup(buffer_text(text));
}

char *rundown_read_cgroup(int procfs, pid_t tid)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    if (procfs_load(procfs, tid, "cgroup", &text) || !*buffer_text(&text))
        return strdup("");
    return strdup(cgroup_line_choose((char *)text.data));
}

static int read_facts(int procfs, struct module_cache *modules, struct process_facts *facts)
{
    struct procfs_status status;
    int code = procfs_read_status(procfs, facts->pid, &status);
    code = code ? code : read_threads(procfs, facts);
    if (code)
        return shortage_explains(code) ? code : -ESRCH;
    facts->parent = status.parent;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    pid_t tid = load_maps(procfs, facts, &text);
    facts->read_at = clock_now();
    if (tid < 0)
        return tid;
    if (!*buffer_text(&text) || rundown_parse_mappings(modules, tid, (char *)text.data, facts))
        return -ENOMEM;
    /* The main thread's exit has been and gone, so no notice will take it off the list. */
    if (status.state == 'Z' && facts->threads.count && facts->threads.items[0].tid == facts->pid)
        facts->threads.items[0] = facts->threads.items[--facts->threads.count];
    mark_program(procfs, tid, facts);
    facts->command = read_command(procfs, tid, &text);
    facts->cgroup = rundown_read_cgroup(procfs, tid);
    return 0;
}

int rundown_read_process(int procfs, struct module_cache *modules, pid_t pid,
                         struct process_facts **result)
{
    struct process_facts *facts = calloc(1, sizeof(*facts));
    if (!facts)
        return -ENOMEM;
    facts->pid = pid;
    facts->asked_at = clock_now();
    int status = read_facts(procfs, modules, facts);
    if (status)
        process_facts_destroy(facts);
    else
        *result = facts;
    return status;
}
