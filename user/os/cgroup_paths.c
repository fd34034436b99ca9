#include "os/cgroup_paths.h"

#include <stdlib.h>
#include <string.h>

#include "abi/cgroups.h"

/* With cgroupfs, Podman names a pod's cgroup by the pod's bare id, and puts conmon in this one. */
#define BELOW_A_POD "/conmon"

static inline void cgroup_name_read(void *to, __u32 size, const char *from)
{
    memcpy(to, from, size);
}

/* Returns the first id from `*at` on, or NULL, and moves `*at` past the name that has it. */
static const char *next_id(const char **at, const char *end)
{
    while (*at < end) {
        const char *name = *at + (**at == '/');
        *at = memchr(name, '/', (size_t)(end - name)) ?: end;
        int start = cgroup_name_find_id(name, (size_t)(*at - name));
        if (start >= 0)
            return name + start;
    }
    return NULL;
}

static __u64 rank_of(const char *line, const char *path)
{
    size_t length = path[1] ? strlen(path) : 0;
    __u16 containers = 0;
    for (const char *at = path; next_id(&at, path + length);)
        containers++;
    return cgroup_rank(containers, (__u16)length, (__u16)strtoul(line, NULL, 10));
}

const char *cgroup_line_path(const char *line)
{
    return line ? line + strcspn(line, "/") : NULL;
}

const char *cgroup_line_find(const char *lines, unsigned hierarchy)
{
    for (const char *line = lines; *line; line += strspn(line, "\n")) {
        if (strtoul(line, NULL, 10) == hierarchy)
            return line;
        line += strcspn(line, "\n");
    }
    return NULL;
}

const char *cgroup_line_choose(char *lines)
{
    const char *best = "";
    __u64 best_rank = 0;
    for (const char *line; (line = strsep(&lines, "\n"));) {
        const char *path = strchr(line, '/');
        if (!path)
            continue;
        __u64 rank = rank_of(line, path);
        if (rank >= best_rank) {
            best = line;
            best_rank = rank;
        }
    }
    return best;
}

static bool is_pod(const char *id, const char *end)
{
    const char *rest = id + RS_CONTAINER_ID_LENGTH;
    return (size_t)(end - rest) == strlen(BELOW_A_POD) &&
           memcmp(rest, BELOW_A_POD, strlen(BELOW_A_POD)) == 0;
}

const char *cgroup_path_find_container(const char *path, size_t size)
{
    if (!size)
        return NULL;
    const char *end = path + size;
    const char *innermost = NULL;
    for (const char *id; (id = next_id(&path, end));)
        if (!is_pod(id, end))
            innermost = id;
    return innermost;
}
