#include "async/namespaces.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "os/clock.h"

/* A thread's id in its own namespace; 0 if it is gone. */
static uint32_t read_own_tid(int procfs, pid_t tid, bool *nested)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    if (procfs_load(procfs, tid, "status", &text))
        return 0;
    const char *at = strstr(buffer_text(&text), "\nNSpid:");
    if (!at)
        return 0;
    at += strlen("\nNSpid:");
    uint32_t own = 0;
    for (char *end; *at == '\t'; at = end) {
        *nested = own != 0;
        own = (uint32_t)strtoul(at + 1, &end, 10);
    }
    return own;
}

static uint64_t time_namespace(int procfs, pid_t pid, const char *which)
{
    char path[64];
    snprintf(path, sizeof(path), "%d/ns/%s", pid, which);
    struct stat status;
    return fstatat(procfs, path, &status, 0) ? 0 : status.st_ino;
}

/* /proc shows the offsets of a process's future children, so an ancestor may have to stand in. */
static int read_clock_offset(int procfs, pid_t pid, uint64_t *offset)
{
    uint64_t wanted = time_namespace(procfs, pid, "time");
    struct procfs_status status = {.parent = pid};
    while (wanted && time_namespace(procfs, status.parent, "time_for_children") != wanted)
        if (procfs_read_status(procfs, status.parent, &status) || status.parent == 0)
            return -ENOENT;
    char name[16];
    snprintf(name, sizeof(name), "%d", status.parent);
    *offset = clock_offset_of(procfs, name);
    return 0;
}

int namespaces_init(struct namespaces *namespaces, int procfs, pid_t pid, pid_t tid)
{
    *namespaces = (struct namespaces){.procfs = procfs, .pid = pid};
    if (!read_own_tid(procfs, tid, &namespaces->nested))
        return -ESRCH;
    return read_clock_offset(procfs, tid, &namespaces->clock_offset);
}

void namespaces_deinit(struct namespaces *namespaces)
{
    map_deinit(&namespaces->own_tids);
}

struct namespaces namespaces_copy(const struct namespaces *namespaces)
{
    struct namespaces copy = *namespaces;
    copy.own_tids = (struct map){0};
    map_for_each(entry, &namespaces->own_tids)
        (void)map_put(&copy.own_tids, entry->key, entry->value);
    return copy;
}

void namespaces_refresh(struct namespaces *namespaces)
{
    CLEANUP(pid_list_deinit) struct pid_list threads = {0};
    if (!namespaces->nested || procfs_list_threads(namespaces->procfs, namespaces->pid, &threads))
        return;
    struct map fresh = {0};
    array_for_each(tid, &threads.pids) {
        bool nested;
        uint64_t own = map_get(&namespaces->own_tids, (uint64_t)*tid);
        if (!own)
            own = read_own_tid(namespaces->procfs, *tid, &nested);
        if (own)
            (void)map_put(&fresh, (uint64_t)*tid, own);
    }
    map_deinit(&namespaces->own_tids);
    namespaces->own_tids = fresh;
}

uint32_t namespaces_thread(const struct namespaces *namespaces, uint32_t own_tid)
{
    if (!namespaces->nested)
        return own_tid;
    map_for_each(entry, &namespaces->own_tids)
        if (entry->value == own_tid)
            return (uint32_t)entry->key;
    return 0;
}
