#include "engine/cgroup_lines.h"

#include <string.h>
#include <unistd.h>

#include "os/cgroup_paths.h"
#include "os/procfs.h"

void cgroup_lines_deinit(struct cgroup_lines *lines)
{
    buffer_deinit(&lines->own);
}

static void put_cgroup_path(struct buffer *out, const struct rs_cgroup_path *path)
{
    for (uint32_t i = 0; i < path->ups; i++)
        buffer_put_text(out, "/..");
    for (const char *end = path->names + path->size; end > path->names;) {
        const char *before = memrchr(path->names, '\0', (size_t)(end - 1 - path->names));
        end = before ? before + 1 : path->names;
        buffer_printf(out, "/%s", end);
    }
    if (!path->ups && !path->size)
        buffer_put_text(out, "/");
}

/* BPF knows a hierarchy by its id. Our own lines in /proc say which controllers that has. */
static void put_hierarchy(struct cgroup_lines *lines, unsigned id, struct buffer *out)
{
    if (id && !cgroup_line_find(buffer_text(&lines->own), id))
        procfs_load(lines->procfs, getpid(), "cgroup", &lines->own);
    const char *line = cgroup_line_find(buffer_text(&lines->own), id);
    if (line)
        buffer_put(out, line, (size_t)(cgroup_line_path(line) - line));
    else
        buffer_printf(out, "%u::", id);
}

void cgroup_lines_put(struct cgroup_lines *lines, const struct rs_cgroup_path *path,
                      struct buffer *out)
{
    put_hierarchy(lines, path->hierarchy, out);
    put_cgroup_path(out, path);
}
