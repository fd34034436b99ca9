#include "runtimes/subject.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/vfs.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"

#define MAX_PROC_FILE MIB
#define UNMAPPED_ID 65534
#define START_TIME_FIELD 22
/* Start times come in ticks, and some file systems keep only whole seconds. */
#define START_SLACK_NS NS_PER_SECOND

int subject_load(const struct subject *subject, const char *name, struct buffer *out)
{
    out->size = 0;
    AUTO_CLOSE int fd = openat(subject->folder, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    char block[4096];
    ssize_t got = 0;
    while (out->size < MAX_PROC_FILE && (got = file_read_all(fd, block, sizeof(block))) > 0 &&
           !out->failed)
        buffer_put(out, block, (size_t)got);
    return out->failed ? -ENOMEM : (int)MIN(got, 0);
}

const char *subject_status_field(const char *status, const char *name)
{
    char label[32];
    int length = snprintf(label, sizeof(label), "\n%s:\t", name);
    const char *found = strstr(status, label);
    return found ? found + length : "";
}

uint32_t subject_effective_id(const char *status, const char *field)
{
    const char *second = strchr(subject_status_field(status, field), '\t');
    return second ? (uint32_t)strtoul(second, NULL, 10) : 0;
}

static int read_identity(struct subject *subject)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    int status = subject_load(subject, "status", &text);
    subject->user = subject_effective_id(buffer_text(&text), "Uid");
    char *next = (char *)subject_status_field(buffer_text(&text), "NSpid");
    for (subject->inner_pid = subject->pid; *next >= '0' && *next <= '9'; next += *next == '\t')
        subject->inner_pid = (pid_t)strtol(next, &next, 10);

    status = status ? status : subject_load(subject, "stat", &text);
    const char *field = strrchr(buffer_text(&text), ')');
    for (int number = 2; field && number < START_TIME_FIELD; number++)
        field = strchr(field + 1, ' ');
    subject->start_ticks = field ? strtoull(field, NULL, 10) : 0;
    return status;
}

int subject_init(struct subject *subject, int procfs, pid_t pid, pid_t tid)
{
    *subject = SUBJECT_EMPTY;
    subject->pid = pid;
    char path[48];
    snprintf(path, sizeof(path), "%d", pid);
    subject->folder = openat(procfs, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (subject->folder < 0)
        return -errno;
    /* The main thread may have left, and the sampled one too. */
    for (pid_t by = pid; subject->root < 0; by = tid) {
        snprintf(path, sizeof(path), "task/%d/root", by);
        subject->root = openat(subject->folder, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        snprintf(path, sizeof(path), "task/%d/mem", by);
        if (subject->root >= 0)
            subject->memory = openat(subject->folder, path, O_RDONLY | O_CLOEXEC);
        else if (by == tid)
            break;
    }
    return subject->memory < 0 ? -errno : read_identity(subject);
}

void subject_deinit(struct subject *subject)
{
    cleanup_close(&subject->folder);
    cleanup_close(&subject->root);
    cleanup_close(&subject->memory);
    *subject = SUBJECT_EMPTY;
}

struct subject subject_copy(const struct subject *subject)
{
    struct subject copy = *subject;
    copy.folder = fcntl(subject->folder, F_DUPFD_CLOEXEC, 0);
    copy.root = fcntl(subject->root, F_DUPFD_CLOEXEC, 0);
    copy.memory = fcntl(subject->memory, F_DUPFD_CLOEXEC, 0);
    return copy;
}

bool subject_exists(const struct subject *subject)
{
    return faccessat(subject->folder, "stat", F_OK, 0) == 0;
}

void subject_confirm(struct subject *subject, uint64_t landmark)
{
    char byte;
    if (landmark && subject->memory >= 0 && subject_is_alive(subject) &&
        !subject_read(subject, landmark, &byte, 1))
        subject_deinit(subject);
}

bool subject_is_alive(const struct subject *subject)
{
    /*
     * An address with nothing there is an error; memory that has gone is an empty file. But the
     * memory of vfork's child is its parent's, and outlasts it.
     */
    char byte;
    return subject_exists(subject) &&
           (subject->memory < 0 || pread(subject->memory, &byte, 1, 0) != 0);
}

bool subject_read(const struct subject *subject, uint64_t address, void *out, size_t size)
{
    return address <= INT64_MAX && file_read_at(subject->memory, out, size, address) == 0;
}

uint64_t subject_word(const struct subject *subject, uint64_t address)
{
    uint64_t word;
    return subject_read(subject, address, &word, sizeof(word)) ? word : 0;
}

const char *subject_variable(const struct subject *subject, const char *name,
                             struct buffer *storage)
{
    subject_load(subject, "environ", storage);
    const char *all = buffer_text(storage);
    size_t length = strlen(name);
    for (size_t at = 0; !storage->failed && at < storage->size; at += strlen(all + at) + 1)
        if (strncmp(all + at, name, length) == 0 && all[at + length] == '=')
            return all + at + length + 1;
    return "";
}

/* What the process calls one of our user or group ids. */
static uint64_t inner_id(const struct subject *subject, const char *map, uint64_t id)
{
    struct stat ours;
    struct stat theirs;
    if (stat("/proc/self/ns/user", &ours) || fstatat(subject->folder, "ns/user", &theirs, 0) ||
        ours.st_ino == theirs.st_ino)
        return id;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    subject_load(subject, map, &text);
    for (char *next = (char *)buffer_text(&text);;) {
        uint64_t inner = strtoull(next, &next, 10);
        uint64_t outer = strtoull(next, &next, 10);
        uint64_t count = strtoull(next, &next, 10);
        if (count == 0)
            return UNMAPPED_ID;
        if (id - outer < count)
            return inner + (id - outer);
    }
}

bool subject_sees_us_as_own(const struct subject *subject)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    subject_load(subject, "status", &text);
    const char *status = buffer_text(&text);
    uint64_t user = inner_id(subject, "uid_map", geteuid());
    return user == 0 ||
           (user == inner_id(subject, "uid_map", subject_effective_id(status, "Uid")) &&
            inner_id(subject, "gid_map", getegid()) ==
                inner_id(subject, "gid_map", subject_effective_id(status, "Gid")));
}

static int open_inside(const struct subject *subject, const char *path, unsigned flags)
{
    struct open_how how = {.flags = flags | O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    if (subject->root < 0)
        return -EACCES;
    int fd = (int)syscall(SYS_openat2, subject->root, path, &how, sizeof(how));
    return fd < 0 ? -errno : fd;
}

static bool is_in_group(const struct subject *subject, gid_t group)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    subject_load(subject, "status", &text);
    static const char *const lists[] = {"Gid", "Groups"};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        char *next = (char *)subject_status_field(buffer_text(&text), lists[i]);
        for (; *next >= '0' && *next <= '9'; next += strspn(next, " \t"))
            if (strtoul(next, &next, 10) == group)
                return true;
    }
    return false;
}

/* It may have mounted any folder there, and must not borrow our right to write in it. */
int subject_open_folder(const struct subject *subject, const char *path)
{
    AUTO_CLOSE int folder = open_inside(subject, path, O_DIRECTORY);
    struct stat status;
    if (folder < 0 || fstat(folder, &status))
        return folder < 0 ? folder : -errno;
    struct statvfs system;
    if (fstatvfs(folder, &system) == 0 && system.f_flag & ST_RDONLY)
        return -EROFS;
    bool may_write = subject->user == 0 || status.st_uid == subject->user ||
                     status.st_mode & S_IWOTH ||
                     (status.st_mode & S_IWGRP && is_in_group(subject, status.st_gid));
    return may_write ? TAKE_FD(folder) : -EROFS;
}

/* Such files pass for regular ones, but reading one, as /proc/kmsg, can take what is another's. */
static bool is_made_by_kernel(int handle)
{
    struct statfs system;
    return fstatfs(handle, &system) || system.f_type == PROC_SUPER_MAGIC ||
           system.f_type == SYSFS_MAGIC || system.f_type == DEBUGFS_MAGIC ||
           system.f_type == TRACEFS_MAGIC;
}

static bool is_trusted_owner(const struct subject *subject, uid_t owner)
{
    if (owner == 0 || owner == subject->user)
        return true;
    CLEANUP(buffer_deinit) struct buffer text = {0};
    return subject_load(subject, "status", &text) == 0 &&
           owner == subject_effective_id(buffer_text(&text), "Uid");
}

bool subject_owns(const struct subject *subject, int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && !is_made_by_kernel(fd) &&
           is_trusted_owner(subject, status.st_uid);
}

/* Returns a handle that has opened nothing yet, and a path that cannot be swapped for another. */
static int find_own(const struct subject *subject, const char *path, mode_t type,
                    struct stat *status, char *sure_path, size_t size)
{
    AUTO_CLOSE int handle = open_inside(subject, path, O_NOFOLLOW);
    if (handle < 0)
        return handle;
    if (fstat(handle, status) || (status->st_mode & S_IFMT) != type || is_made_by_kernel(handle))
        return -EINVAL;
    snprintf(sure_path, size, "/proc/self/fd/%d", handle);
    return is_trusted_owner(subject, status->st_uid) ? TAKE_FD(handle) : -EPERM;
}

static uint64_t start_in_utc(const struct subject *subject)
{
    struct timespec since_boot;
    clock_gettime(CLOCK_BOOTTIME, &since_boot);
    return clock_read_pair().utc - clock_nanoseconds(since_boot) +
           subject->start_ticks * (NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
}

int subject_open_file(const struct subject *subject, const char *path)
{
    struct stat status = {0};
    char sure_path[32];
    AUTO_CLOSE int handle = find_own(subject, path, S_IFREG, &status, sure_path, sizeof(sure_path));
    if (handle < 0)
        return handle;
    if (clock_nanoseconds(status.st_mtim) + START_SLACK_NS < start_in_utc(subject))
        return -ESTALE;
    /* A lease would block the open. */
    int fd = open(sure_path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

int subject_connect(const struct subject *subject, const char *path)
{
    struct stat status;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    AUTO_CLOSE int handle =
        find_own(subject, path, S_IFSOCK, &status, address.sun_path, sizeof(address.sun_path));
    if (handle < 0)
        return handle;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size))
        return -errno;
    return peer.pid == subject->pid ? TAKE_FD(fd) : -EPERM;
}

static int await(const struct exchange *exchange, short event)
{
    struct pollfd watched[] = {{exchange->fd, event, 0}, {exchange->cancel, POLLIN, 0}};
    uint64_t now = clock_now();
    struct timespec left = clock_timespec(exchange->deadline - MIN(now, exchange->deadline));
    if (now >= exchange->deadline || TEMP_FAILURE_RETRY(ppoll(watched, 2, &left, NULL)) <= 0)
        return -ETIMEDOUT;
    return watched[1].revents ? -ECANCELED : 0;
}

int exchange_send(const struct exchange *exchange, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        int status = await(exchange, POLLOUT);
        if (status)
            return status;
        ssize_t sent = send(exchange->fd, (const char *)data + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN)
            return -errno;
        done += (size_t)MAX(sent, 0);
    }
    return 0;
}

ssize_t exchange_receive(const struct exchange *exchange, void *data, size_t size)
{
    for (;;) {
        int status = await(exchange, POLLIN);
        if (status)
            return status;
        ssize_t got = recv(exchange->fd, data, size, 0);
        if (got >= 0 || errno != EAGAIN)
            return got < 0 ? -errno : got;
    }
}

int exchange_receive_all(const struct exchange *exchange, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = exchange_receive(exchange, (char *)data + done, size - done);
        if (got <= 0)
            return got ? (int)got : -ECONNRESET;
        done += (size_t)got;
    }
    return 0;
}
