#include "recording/descendants.h"

#include <errno.h>

#include "base/cleanup.h"
#include "base/map.h"
#include "base/shortage.h"

struct search {
    struct kernel *kernel;
    uint32_t bit;
    int procfs;
    struct map parents; /* of each process that has been read, plus 1 */
    struct map found;
    struct pid_list *added;
    uint64_t left_out;
};

static void search_deinit(struct search *search)
{
    map_deinit(&search->parents);
    map_deinit(&search->found);
}

static bool is_target(const struct search *search, pid_t pid)
{
    return kernel_target_slots(search->kernel, pid) & search->bit;
}

/* Reads the processes that are new since the last call. */
static int read_parents(struct search *search)
{
    CLEANUP(pid_list_deinit) struct pid_list all = {0};
    int code = procfs_list_processes(search->procfs, &all);
    if (code)
        return code;
    array_for_each(pid, &all.pids) {
        if (map_get(&search->parents, (uint64_t)*pid) || *pid == getpid())
            continue;
        struct procfs_status status;
        code = procfs_read_status(search->procfs, *pid, &status);
        if (shortage_explains(code))
            return code;
        /* Nothing would take a process that has already ended out of the kernel's map again. */
        if (code || (status.state == 'Z' && status.threads == 1))
            continue;
        if (map_put(&search->parents, (uint64_t)*pid, (uint64_t)status.parent + 1))
            return -ENOMEM;
    }
    return 0;
}

static bool is_new_descendant(const struct search *search, pid_t pid, pid_t parent)
{
    if (parent == getpid() || map_get(&search->found, (uint64_t)pid))
        return false;
    return (map_get(&search->found, (uint64_t)parent) || is_target(search, parent)) &&
           !is_target(search, pid);
}

static int adopt_children(struct search *search)
{
    map_for_each(entry, &search->parents) {
        pid_t pid = (pid_t)entry->key;
        if (!is_new_descendant(search, pid, (pid_t)(entry->value - 1)))
            continue;
        if (map_put(&search->found, entry->key, true))
            return -ENOMEM;
        if (kernel_add_target(search->kernel, search->bit, pid))
            search->left_out++;
        else if (array_push(&search->added->pids, pid))
            return -ENOMEM;
    }
    return 0;
}

int descendants_adopt(struct kernel *kernel, unsigned slot, int procfs, struct pid_list *added,
                      uint64_t *left_out)
{
    CLEANUP(search_deinit) struct search search = {kernel, 1u << slot, procfs, .added = added};
    /* A process may fork between a listing and its adoption, so passes go on while any is added. */
    size_t before;
    do {
        before = added->pids.count;
        int status = read_parents(&search);
        if (status)
            return status;
        status = adopt_children(&search);
        if (status)
            return status;
    } while (added->pids.count > before);
    *left_out += search.left_out;
    return 0;
}
