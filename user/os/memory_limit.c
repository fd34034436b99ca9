#include "os/memory_limit.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/numbers.h"
#include "os/file.h"

/* For no limit, v1 gives a number near the largest, and v2 gives "max". */
#define NO_LIMIT (1L << 62)

static bool has_item(char *list, const char *wanted)
{
    for (const char *item; (item = strsep(&list, ","));)
        if (strcmp(item, wanted) == 0)
            return true;
    return false;
}

/* Our paths in the hierarchies that may have the memory controller. Either may be NULL. */
struct own_paths {
    const char *v1;
    const char *v2;
};

static struct own_paths find_own_paths(char *text)
{
    struct own_paths own = {0};
    for (char *line; (line = strsep(&text, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line && !*controllers)
            own.v2 = line;
        else if (line && has_item(controllers, "memory"))
            own.v1 = line;
    }
    return own;
}

static long tightest(const char *mount, const char *below, const char *name)
{
    long limit = NO_LIMIT;
    for (const char *end = below;; end = strchrnul(end + 1, '/')) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "%s%.*s/%s", mount, (int)(end - below), below, name);
        long found = file_load_number(AT_FDCWD, path, 0);
        limit = found > 0 ? MIN(limit, found) : limit;
        if (!*end)
            return limit;
    }
}

/* A line of mountinfo is: ID PARENT DEVICE SOURCE MOUNT ... - TYPE NAME OPTIONS */
static long limit_through(char *line, struct own_paths paths)
{
    bool is_v1 = strstr(line, " - cgroup ");
    const char *own = is_v1 ? paths.v1 : paths.v2;
    char *rest = strstr(line, is_v1 ? " - cgroup " : " - cgroup2 ");
    if (!own || !rest || (is_v1 && !has_item(strrchr(rest, ' ') + 1, "memory")))
        return NO_LIMIT;
    char *fields[5];
    for (size_t i = 0; i < 5; i++)
        fields[i] = strsep(&line, " ");
    if (!line)
        return NO_LIMIT;
    /* Without a cgroup namespace, a container has only its own part of the hierarchy mounted. */
    size_t length = strcmp(fields[3], "/") == 0 ? 0 : strlen(fields[3]);
    if (strncmp(own, fields[3], length) != 0 || (own[length] && own[length] != '/'))
        return NO_LIMIT;
    return tightest(fields[4], own + length, is_v1 ? "memory.limit_in_bytes" : "memory.max");
}

uint64_t memory_limit_find(int procfs)
{
    CLEANUP(buffer_deinit) struct buffer cgroups = {0};
    CLEANUP(buffer_deinit) struct buffer mounts = {0};
    if (file_load(procfs, "self/cgroup", &cgroups) || !*buffer_text(&cgroups) ||
        file_load(procfs, "self/mountinfo", &mounts) || !*buffer_text(&mounts))
        return 0;
    struct own_paths own = find_own_paths((char *)cgroups.data);
    long limit = NO_LIMIT;
    char *rest = (char *)mounts.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        long found = limit_through(line, own);
        limit = MIN(limit, found);
    }
    return limit < NO_LIMIT ? (uint64_t)limit : 0;
}
