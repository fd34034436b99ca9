#include "os/process_root.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"

/* Start times come in ticks, and some file systems keep only whole seconds. */
#define START_SLACK_NS NS_PER_SECOND

static int open_inside(const struct process_handle *process, const char *path, unsigned flags)
{
    struct open_how how = {.flags = flags | O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    if (process->root < 0)
        return -EACCES;
    int fd = (int)syscall(SYS_openat2, process->root, path, &how, sizeof(how));
    return fd < 0 ? -errno : fd;
}

/* Such files pass for regular ones, but reading one, as /proc/kmsg, can take what is another's. */
static bool is_made_by_kernel(int handle)
{
    struct statfs system;
    return fstatfs(handle, &system) || system.f_type == PROC_SUPER_MAGIC ||
           system.f_type == SYSFS_MAGIC || system.f_type == DEBUGFS_MAGIC ||
           system.f_type == TRACEFS_MAGIC;
}

static bool is_trusted_owner(const struct process_handle *process, uid_t owner)
{
    if (owner == 0 || owner == process->user)
        return true;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    return process_handle_load(process, "status", &text) == 0 &&
           owner == process_status_effective_id(buffer_text(&text), "Uid");
}

bool process_root_owns(const struct process_handle *process, int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && !is_made_by_kernel(fd) &&
           is_trusted_owner(process, status.st_uid);
}

/* Returns a handle that has opened nothing yet, and a path that cannot be swapped for another. */
static int find_own(const struct process_handle *process, const char *path, mode_t type,
                    struct stat *status, char *sure_path, size_t size)
{
    AUTO_CLOSE int handle = open_inside(process, path, O_NOFOLLOW);
    if (handle < 0)
        return handle;
    if (fstat(handle, status) || (status->st_mode & S_IFMT) != type || is_made_by_kernel(handle))
        return -EINVAL;
    snprintf(sure_path, size, "/proc/self/fd/%d", handle);
    return is_trusted_owner(process, status->st_uid) ? TAKE_FD(handle) : -EPERM;
}

static uint64_t start_in_utc(const struct process_handle *process)
{
    struct timespec since_boot;
    clock_gettime(CLOCK_BOOTTIME, &since_boot);
    return clock_read_pair().utc - clock_nanoseconds(since_boot) +
           process->start_ticks * (NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
}

int process_root_open_file(const struct process_handle *process, const char *path)
{
    struct stat status = {0};
    char sure_path[32];
    AUTO_CLOSE int handle = find_own(process, path, S_IFREG, &status, sure_path, sizeof(sure_path));
    if (handle < 0)
        return handle;
    if (clock_nanoseconds(status.st_mtim) + START_SLACK_NS < start_in_utc(process))
        return -ESTALE;
    /* A lease would block the open. */
    int fd = open(sure_path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? -errno : file_hide_from_forks(fd);
}

int process_root_connect(const struct process_handle *process, const char *path)
{
    struct stat status;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_CLOSE int handle =
        find_own(process, path, S_IFSOCK, &status, address.sun_path, sizeof(address.sun_path));
    if (handle < 0)
        return handle;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
        return -errno;
    return peer.pid == process->pid ? TAKE_FD(fd) : -EPERM;
}
