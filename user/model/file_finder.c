#include "model/file_finder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/process_handle.h"

#define MAX_NOTICE_DELAY_NS (5 * NS_PER_SECOND)

/* STATX_SUBVOL and the offset of stx_subvol, from Linux 6.10, which older headers lack. */
#define WANT_SUBVOLUME 0x8000u
#define SUBVOLUME_OFFSET 0xa0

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

/* Takes what the kernel knows already. The result is zeroed after a failure. */
static struct statx glance(int folder, const char *path)
{
    struct statx status;
    if (statx(folder, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
              STATX_INO | STATX_MNT_ID | STATX_BTIME | WANT_SUBVOLUME, &status))
        return (struct statx){0};
    return status;
}

static uint64_t device_of(const struct statx *status)
{
    return makedev(status->stx_dev_major, status->stx_dev_minor);
}

/*
 * An overlay hides the type of the file system below it, but passes on its answer to statx. Before
 * that told the subvolume, btrfs was the one that knew compression and no-dump but not encryption.
 */
static uint64_t subvolume_of(const struct statx *status)
{
    const uint64_t of_btrfs = STATX_ATTR_COMPRESSED | STATX_ATTR_NODUMP;
    uint64_t words[] = {0, device_of(status), (uint64_t)status->stx_btime.tv_sec,
                        status->stx_btime.tv_nsec};
    if (status->stx_mask & WANT_SUBVOLUME)
        memcpy(words, (const char *)status + SUBVOLUME_OFFSET, sizeof(*words));
    else if (status->stx_dev_major != 0 ||
             (status->stx_attributes_mask & (of_btrfs | STATX_ATTR_ENCRYPTED)) != of_btrfs)
        return 0;
    return XXH3_64bits(words, sizeof(words)) | 1;
}

uint64_t file_finder_subvolume(int fd)
{
    if (fd < 0)
        return 0;
    struct statx status = glance(fd, "");
    return subvolume_of(&status);
}

uint64_t file_finder_pinned_subvolume(const struct file_pins *pins,
                                      const struct procfs_mapping *mapping)
{
    if (pins->file < 0)
        return 0;
    struct statx status = glance(pins->file, "");
    return status.stx_ino == mapping->inode ? subvolume_of(&status) : 0;
}

static bool is_same_file(struct statx theirs, const struct stat *ours)
{
    return theirs.stx_mask && device_of(&theirs) == ours->st_dev && theirs.stx_ino == ours->st_ino;
}

static void pin_root(const struct file_finder *finder, const struct process_handle *process,
                     struct file_pins *pins)
{
    AUTO_CLOSE int root = openat(process->folder, "root", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return;
    struct statx status = glance(root, "");
    pins->has_our_mounts = is_same_file(glance(process->folder, "ns/mnt"), &finder->own_mounts);
    if (pins->has_our_mounts && is_same_file(status, &finder->own_root))
        return;
    pins->root = TAKE_FD(root);
    pins->root_device = device_of(&status);
    pins->root_is_apart = pins->file >= 0 && glance(pins->file, "").stx_mnt_id != status.stx_mnt_id;
}

struct file_pins file_finder_pin(const struct file_finder *finder,
                                 const struct module_request *request)
{
    struct file_pins pins = {.file = -1, .root = -1};
    CLEANUP(process_handle_deinit) struct process_handle process;
    if (process_handle_init(&process, finder->procfs, request->tid))
        return pins;
    char path[64];
    snprintf(path, sizeof(path), "map_files/%" PRIx64 "-%" PRIx64, request->mapping->start,
             request->mapping->end);
    pins.file = openat(process.folder, path, O_PATH | O_CLOEXEC);
    pin_root(finder, &process, &pins);
    return pins;
}

static bool is_on_overlay(int fd)
{
    struct statfs filesystem;
    return fstatfs(fd, &filesystem) == 0 && filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
}

static uint64_t utc_at(uint64_t time)
{
    struct clock_pair now = clock_read_pair();
    return now.utc - (now.monotonic - time);
}

/* Such a file has only taken over the inode number, whatever times it was given afterwards. */
static bool was_created_since(int fd, uint64_t time)
{
    struct statx status = glance(fd, "");
    uint64_t born = (uint64_t)status.stx_btime.tv_sec * NS_PER_SECOND + status.stx_btime.tv_nsec;
    /* A time that is still to come was read from another clock. */
    return status.stx_mask & STATX_BTIME && born > utc_at(time) && born <= clock_read_pair().utc;
}

/* The range may hold another file by now; but an overlay can also renumber the same one. */
static bool is_renumbered(const struct file_finder *finder, const char *link, int pin,
                          const struct procfs_mapping *mapping)
{
    char target[PATH_MAX] = {0};
    return is_on_overlay(pin) && readlinkat(finder->procfs, link, target, sizeof(target) - 1) > 0 &&
           strcmp(target, mapping->path) == 0;
}

/* Devices are not compared: btrfs and overlayfs report one to stat and another for a mapping. */
static int open_pinned(const struct file_finder *finder, const struct module_request *request,
                       int pin)
{
    const struct procfs_mapping *mapping = request->mapping;
    struct stat status;
    if (pin < 0 || fstat(pin, &status) || !S_ISREG(status.st_mode))
        return -ENOENT;
    char link[32];
    snprintf(link, sizeof(link), "self/fd/%d", pin);
    if (status.st_ino != mapping->inode && !is_renumbered(finder, link, pin, mapping))
        return -ESTALE;
    /*
     * A file that has replaced the mapped one will have a notice of its own, so this matters only
     * until that is read. And only on a disk: an overlay's copy-up is born late, and a server has
     * its own clock.
     */
    bool is_recent = clock_now() - request->time < MAX_NOTICE_DELAY_NS;
    if (is_recent && major(status.st_dev) != 0 && was_created_since(pin, request->time))
        return -ESTALE;
    int fd = openat(finder->procfs, link, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd < 0 ? -errno : file_hide_from_forks(fd);
}

static bool was_written_since(const struct stat *status, uint64_t time)
{
    uint64_t then = utc_at(time);
    return clock_nanoseconds(status->st_mtim) > then && clock_nanoseconds(status->st_ctim) > then;
}

static int open_by_path(int root, const struct module_request *request)
{
    AUTO_CLOSE int fd = file_open_regular(root, request->mapping->path);
    struct stat status;
    if (fd < 0)
        return fd;
    bool same = fstat(fd, &status) == 0 && status.st_ino == request->mapping->inode &&
                !was_written_since(&status, request->time) && !was_created_since(fd, request->time);
    return same ? TAKE_FD(fd) : -ESTALE;
}

/* For a process that is gone, or has other mounts: the path may have meant another file to it. */
static int open_by_foreign_path(const struct module_request *request)
{
    AUTO_CLOSE int fd = open_by_path(-1, request);
    if (fd < 0)
        return fd;
    struct statx status = glance(fd, "");
    bool is_on_device = device_of(&status) == request->mapping->device || is_on_overlay(fd);
    return is_on_device && !subvolume_of(&status) ? TAKE_FD(fd) : -ESTALE;
}

int file_finder_open(const struct file_finder *finder, const struct module_request *request,
                     const struct file_pins *pins)
{
    int fd = open_pinned(finder, request, pins->file);
    if (fd < 0 && pins->root >= 0)
        fd = open_by_path(pins->root, request);
    if (fd < 0)
        fd = pins->has_our_mounts ? open_by_path(-1, request) : open_by_foreign_path(request);
    return fd;
}
