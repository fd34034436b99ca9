#include "output/recovery.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "os/clock.h"
#include "os/file.h"
#include "os/user_file_name.h"
#include "trace/splice.h"

/* On a local disk every writer's lock is seen, so this need only cover a step between files. */
#define LOCAL_QUIET_NS (3 * NS_PER_SECOND)
/*
 * NFS with `nolock`, FUSE and others keep locks to each host. Even an idle recording writes a clock
 * record each minute; the rest is for caches, and for clocks that differ.
 */
#define REMOTE_QUIET_NS (600 * NS_PER_SECOND)

struct copy_name {
    char text[48];
};

static struct trace_reader *read_from_start(int fd)
{
    struct trace_reader *reader = NULL;
    struct error error;
    if (lseek(fd, 0, SEEK_SET) == 0)
        trace_reader_adopt(fcntl(fd, F_DUPFD_CLOEXEC, 0), "", &reader, &error);
    return reader;
}

static int open_regular(int folder, const char *name, int mode)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) || !S_ISREG(status.st_mode))
        return -ENOENT;
    int fd = openat(folder, name, mode | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* An NFS server keeps its clients' flocks as record locks, which its own flock does not see. */
static bool is_locked_by_another(int fd, int operation)
{
    struct flock record = {.l_type = F_RDLCK, .l_whence = SEEK_SET};
    if (fcntl(fd, F_OFD_GETLK, &record) == 0 && record.l_type != F_UNLCK)
        return true;
    return flock(fd, operation | LOCK_NB) && errno == EWOULDBLOCK;
}

static uint64_t host_of(const struct trace_start *start)
{
    struct utsname system;
    if (uname(&system) == 0 && trace_text_is(start->host, system.nodename))
        return RECOVERY_THIS_HOST;
    return MAX(XXH3_64bits(start->host.data, start->host.size), RECOVERY_UNKNOWN_HOST + 1);
}

/* Fills in the host and `is_blank`. Returns false if the file is another's. */
static bool read_origin(int fd, const struct trace_origin *origin, struct file_facts *facts)
{
    struct trace_reader *reader = read_from_start(fd);
    if (!reader)
        return facts->is_blank = facts->size == 0;
    struct trace_record first;
    struct error error;
    int count = trace_reader_next(reader, &first, &error);
    facts->is_blank = count == 0 && trace_reader_progress(reader)->ending == TRACE_CUT_SHORT;
    bool is_ours = count == 1 && first.type == TRACE_START &&
                   trace_text_is(first.start.recording, origin->recording) &&
                   trace_text_is(first.start.file, origin->file);
    if (is_ours)
        facts->host = host_of(&first.start);
    trace_reader_close(reader);
    return is_ours || facts->is_blank;
}

bool recovery_inspect(int folder, const char *name, const struct trace_origin *origin,
                      struct file_facts *facts)
{
    AUTO_CLOSE int fd = open_regular(folder, name, O_RDONLY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status))
        return false;
    *facts = (struct file_facts){.host = RECOVERY_UNKNOWN_HOST,
                                 .size = (uint64_t)status.st_size,
                                 .occupied = (uint64_t)status.st_blocks * S_BLKSIZE,
                                 .changed_at = clock_nanoseconds(status.st_mtim)};
    if (!read_origin(fd, origin, facts))
        return false;
    facts->is_locked = is_locked_by_another(fd, LOCK_SH);
    return true;
}

uint64_t recovery_quiet_time(int folder)
{
    static const uint32_t local[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC};
    struct statfs disk;
    if (fstatfs(folder, &disk))
        return REMOTE_QUIET_NS;
    for (size_t i = 0; i < COUNT_OF(local); i++)
        if ((uint32_t)disk.f_type == local[i])
            return LOCAL_QUIET_NS;
    return REMOTE_QUIET_NS;
}

bool recovery_may_be_in_use(const struct file_facts *facts, uint64_t quiet_time)
{
    if (facts->is_locked)
        return true;
    return facts->host != RECOVERY_THIS_HOST &&
           facts->changed_at + quiet_time > clock_read_pair().utc;
}

static int write_to(void *fd, const void *data, size_t size)
{
    return file_write_all(*(const int *)fd, data, size);
}

#define ALREADY_CLOSED 1

static int splice_and_finish(struct splice *splice, struct trace_reader *reader)
{
    int status = splice_add(splice, reader);
    if (status)
        return status;
    if (trace_reader_progress(reader)->ending == TRACE_CLOSED)
        return ALREADY_CLOSED;
    return splice_finish(splice, "recovered");
}

/* Returns ALREADY_CLOSED if the original turns out to have its footer. */
static int copy_whole_chunks(int from, int to)
{
    struct trace_reader *reader = read_from_start(from);
    if (!reader)
        return -ENOMEM;
    struct splice *splice = NULL;
    int status =
        splice_create(&(struct splice_options){.output = write_to, .context = &to}, &splice);
    if (status == 0)
        status = splice_and_finish(splice, reader);
    splice_destroy(splice);
    trace_reader_close(reader);
    return status;
}

/* Returns the name for a closed copy, and removes any that a crash in recovery left there. */
static struct copy_name clear_copy(int folder, const struct stat *original)
{
    struct copy_name copy;
    snprintf(copy.text, sizeof(copy.text), ".ringside-recovering-%ju", (uintmax_t)original->st_ino);
    unlinkat(folder, copy.text, 0);
    return copy;
}

/* Adds the footer to a copy, which then replaces the file, so that a second crash loses nothing. */
static int close_trace(int folder, const char *name, int fd)
{
    struct stat original;
    if (fstat(fd, &original))
        return -errno;
    struct copy_name copy_name = clear_copy(folder, &original);
    const char *temporary = copy_name.text;
    AUTO_CLOSE int copy = openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int status = copy < 0 ? -errno : copy_whole_chunks(fd, copy);
    if (status == 0 && ((fchown(copy, original.st_uid, original.st_gid) && errno != EPERM) ||
                        futimens(copy, (struct timespec[]){original.st_atim, original.st_mtim}) ||
                        fsync(copy) || renameat(folder, temporary, folder, name)))
        status = -errno;
    if (status)
        unlinkat(folder, temporary, 0);
    if (status != ALREADY_CLOSED)
        return status;
    return fsync(fd) ? -errno : 0;
}

/* Whoever held the lock before may have put a closed copy in its place. */
static bool is_still_named(int folder, const char *name, int fd)
{
    struct stat named;
    struct stat opened;
    return fstatat(folder, name, &named, AT_SYMLINK_NOFOLLOW) == 0 && fstat(fd, &opened) == 0 &&
           named.st_ino == opened.st_ino;
}

int recovery_finish(int folder, const char *name, const char *final_name,
                    const struct trace_origin *origin)
{
    struct file_facts facts;
    if (!recovery_inspect(folder, name, origin, &facts) || facts.is_blank ||
        recovery_may_be_in_use(&facts, recovery_quiet_time(folder)))
        return -ENOENT;
    /* The lock keeps out a second daemon that recovers. NFS gives it only to a writer. */
    AUTO_CLOSE int fd = open_regular(folder, name, O_RDWR);
    if (fd < 0)
        return fd;
    if (is_locked_by_another(fd, LOCK_EX) || !is_still_named(folder, name, fd) ||
        !read_origin(fd, origin, &facts))
        return -ENOENT;
    int status = close_trace(folder, name, fd);
    if (status || strcmp(name, final_name) == 0)
        return status;
    return recovery_rename(folder, name, final_name);
}

int recovery_delete(int folder, const char *name)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW))
        return -errno;
    clear_copy(folder, &status);
    return unlinkat(folder, name, 0) ? -errno : 0;
}

int recovery_rename(int folder, const char *name, const char *final_name)
{
    int status = user_file_name_move(folder, name, final_name);
    if (status == 0)
        fsync(folder);
    return status;
}
