#include "model/file_finder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"

int file_finder_init(struct file_finder *finder, int procfs)
{
    *finder = (struct file_finder){0};
    stat("/", &finder->own_root);
    fstatat(procfs, "self/ns/mnt", &finder->own_mounts, 0);
    finder->procfs = fcntl(procfs, F_DUPFD_CLOEXEC, 0);
    return finder->procfs < 0 ? -errno : 0;
}

void file_finder_deinit(struct file_finder *finder)
{
    cleanup_close(&finder->procfs);
}

static bool is_same_file(int folder, const char *path, const struct stat *ours)
{
    struct stat theirs;
    return fstatat(folder, path, &theirs, AT_EMPTY_PATH) == 0 && theirs.st_dev == ours->st_dev &&
           theirs.st_ino == ours->st_ino;
}

/* -1 if the process sees the files that we do, or is gone. */
static int open_root(const struct file_finder *finder, pid_t tid)
{
    char path[64];
    snprintf(path, sizeof(path), "%d/root", tid);
    AUTO_CLOSE int root = openat(finder->procfs, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    snprintf(path, sizeof(path), "%d/ns/mnt", tid);
    if (root < 0 || (is_same_file(root, "", &finder->own_root) &&
                     is_same_file(finder->procfs, path, &finder->own_mounts)))
        return -1;
    return TAKE_FD(root);
}

/* Devices are not compared: btrfs and overlayfs report one to stat and another for a mapping. */
static int open_mapped(const struct file_finder *finder, const struct module_request *request)
{
    const struct procfs_mapping *mapping = request->mapping;
    char path[96];
    snprintf(path, sizeof(path), "%d/map_files/%" PRIx64 "-%" PRIx64, request->tid, mapping->start,
             mapping->end);
    struct stat status;
    if (fstatat(finder->procfs, path, &status, 0) || !S_ISREG(status.st_mode))
        return -ENOENT;
    AUTO_CLOSE int fd = openat(finder->procfs, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status))
        return -errno;
    if (status.st_ino == mapping->inode)
        return TAKE_FD(fd);

    /* The range may hold another file by now; but an overlay can also renumber the same one. */
    struct statfs filesystem;
    char target[PATH_MAX] = {0};
    bool renumbered = fstatfs(fd, &filesystem) == 0 && filesystem.f_type == OVERLAYFS_SUPER_MAGIC &&
                      readlinkat(finder->procfs, path, target, sizeof(target) - 1) > 0 &&
                      strcmp(target, mapping->path) == 0;
    return renumbered ? TAKE_FD(fd) : -ESTALE;
}

static bool was_written_since(const struct stat *status, uint64_t time)
{
    struct clock_pair now = clock_read_pair();
    uint64_t then = now.utc - (now.monotonic - time);
    return clock_nanoseconds(status->st_mtim) > then && clock_nanoseconds(status->st_ctim) > then;
}

static int open_by_path(int root, const struct module_request *request)
{
    AUTO_CLOSE int fd = file_open_regular(root, request->mapping->path);
    struct stat status;
    if (fd < 0)
        return fd;
    bool same = fstat(fd, &status) == 0 && status.st_ino == request->mapping->inode &&
                !was_written_since(&status, request->time);
    return same ? TAKE_FD(fd) : -ESTALE;
}

int file_finder_open(const struct file_finder *finder, const struct module_request *request,
                     int *root)
{
    int fd = open_mapped(finder, request);
    *root = open_root(finder, request->tid);
    if (fd < 0 && *root >= 0)
        fd = open_by_path(*root, request);
    return fd < 0 ? open_by_path(-1, request) : fd;
}
