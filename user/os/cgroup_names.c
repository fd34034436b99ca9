/* Finds a cgroup by any of the names that people have for it. */
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "os/cgroup.h"

#define MOUNTS "/sys/fs/cgroup/"

/* Where v2 is mounted, and then the usual v1 hierarchies. */
static const char *const hierarchies[] = {"", "unified/", "perf_event/", "cpu/", "systemd/"};
/* The hierarchies in which systemd gives each unit a cgroup. */
static const char *const unit_hierarchies[] = {"/sys/fs/cgroup", MOUNTS "unified",
                                               MOUNTS "systemd"};

static int open_if_cgroup(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct statfs filesystem;
    if (fd < 0 || fstatfs(fd, &filesystem))
        return -errno;
    bool is_cgroup =
        filesystem.f_type == CGROUP_SUPER_MAGIC || filesystem.f_type == CGROUP2_SUPER_MAGIC;
    return is_cgroup ? TAKE_FD(fd) : -ENOTDIR;
}

static int open_under_mounts(const char *path)
{
    int fd = -ENOENT;
    for (size_t i = 0; i < COUNT_OF(hierarchies) && fd < 0; i++) {
        char full[PATH_MAX];
        snprintf(full, sizeof(full), MOUNTS "%s%s", hierarchies[i], path);
        fd = open_if_cgroup(full);
    }
    return fd;
}

/* Takes a whole line of /proc/PID/cgroup: "0::PATH" for v2, and "N:CONTROLLERS:PATH" for v1. */
static int open_proc_line(const char *line)
{
    const char *controllers = line + strspn(line, "0123456789");
    const char *colon =
        controllers > line && *controllers == ':' ? strchr(++controllers, ':') : NULL;
    if (!colon)
        return -ENOENT;
    if (colon == controllers)
        return open_under_mounts(colon + 1);
    if (strncmp(controllers, "name=", strlen("name=")) == 0)
        controllers += strlen("name=");
    char full[PATH_MAX];
    snprintf(full, sizeof(full), MOUNTS "%.*s%s", (int)(colon - controllers), controllers,
             colon + 1);
    return open_if_cgroup(full);
}

static bool ends_with(const char *text, const char *end)
{
    size_t length = strlen(text);
    return length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
}

/* The cgroups that have one unit's name. */
struct unit_matches {
    size_t count;
    char paths[2][PATH_MAX];
};

static void close_tree(FTS **tree)
{
    if (*tree)
        fts_close(*tree);
}

/* The system's own units have only slices above them; a user's or a container's are further in. */
static void find_unit(const char *mount, const char *unit, bool only_in_slices,
                      struct unit_matches *matches)
{
    CLEANUP(close_tree)
    FTS *tree =
        fts_open((char *[]){(char *)mount, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    for (FTSENT *entry; tree && (entry = fts_read(tree));) {
        if (entry->fts_info != FTS_D || entry->fts_level == 0)
            continue;
        if (strcmp(entry->fts_name, unit) == 0) {
            if (matches->count < COUNT_OF(matches->paths))
                snprintf(matches->paths[matches->count], PATH_MAX, "%s", entry->fts_path);
            matches->count++;
        }
        if (only_in_slices && !ends_with(entry->fts_name, ".slice"))
            fts_set(tree, entry, FTS_SKIP);
    }
}

/* As for systemctl, a name with no type of unit at its end is a service's. */
static void find_units(const char *name, struct unit_matches *matches)
{
    static const char *const types[] = {".service", ".scope", ".slice",
                                        ".socket",  ".mount", ".swap"};
    const char *suffix = ".service";
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (ends_with(name, types[i]))
            suffix = "";
    char unit[PATH_MAX + sizeof(".service")];
    snprintf(unit, sizeof(unit), "%s%s", name, suffix);
    for (size_t i = 0; i < COUNT_OF(unit_hierarchies) && matches->count == 0; i++) {
        AUTO_CLOSE int root = open_if_cgroup(unit_hierarchies[i]);
        if (root < 0)
            continue;
        find_unit(unit_hierarchies[i], unit, true, matches);
        if (matches->count == 0)
            find_unit(unit_hierarchies[i], unit, false, matches);
    }
}

static int open_unit(const char *name, struct error *error)
{
    struct unit_matches matches = {0};
    find_units(name, &matches);
    if (matches.count > 1)
        return error_set(error, -EINVAL, "%zu cgroups are named %s; give one, such as %s or %s",
                         matches.count, name, matches.paths[0], matches.paths[1]);
    int fd = matches.count ? open_if_cgroup(matches.paths[0]) : -ENOENT;
    if (fd < 0)
        return error_set(error, fd,
                         "%s is not a cgroup or a running systemd unit; give a folder under "
                         "/sys/fs/cgroup, or see `systemd-cgls`",
                         name);
    return fd;
}

static int open_any_spelling(const char *path)
{
    /* On a host with both versions, v2 is one folder further down than most guides say. */
    bool is_under_mounts = strncmp(path, MOUNTS, strlen(MOUNTS)) == 0;
    int fd = open_under_mounts(is_under_mounts ? path + strlen(MOUNTS) : path);
    return fd >= 0 ? fd : open_proc_line(path);
}

int cgroup_open(const char *name, struct error *error)
{
    char copy[PATH_MAX];
    if ((size_t)snprintf(copy, sizeof(copy), "%s", name) >= sizeof(copy))
        return error_set(error, -ENAMETOOLONG, "the cgroup's path is too long");
    char *path = text_trim(copy);
    size_t length = strlen(path);
    if (length == 0)
        return error_set(error, -EINVAL, "the cgroup's path is empty");
    if (ends_with(path, "/cgroup.procs"))
        path[length - strlen("cgroup.procs")] = '\0';

    int reason = open_if_cgroup(path);
    int fd = reason >= 0 ? reason : open_any_spelling(path);
    if (fd >= 0)
        return fd;
    if (reason == -EACCES)
        return error_set(error, reason, "cannot open the cgroup %s: permission denied", path);
    if (!strchr(path, '/'))
        return open_unit(path, error);
    return error_set(error, reason, "%s is not a cgroup; give a folder under /sys/fs/cgroup", path);
}
