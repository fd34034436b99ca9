#include "daemon/recovery.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/cleanup.h"
#include "os/file.h"
#include "trace/splice.h"

static bool says(struct trace_bytes bytes, const char *text)
{
    return bytes.size == strlen(text) && (!bytes.size || memcmp(bytes.data, text, bytes.size) == 0);
}

static struct trace_reader *read_from_start(int fd)
{
    struct trace_reader *reader = NULL;
    struct error error;
    if (lseek(fd, 0, SEEK_SET) == 0)
        trace_reader_adopt(fcntl(fd, F_DUPFD_CLOEXEC, 0), "", &reader, &error);
    return reader;
}

static int open_if_ours(int folder, const char *name, const struct provenance *provenance)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) || !S_ISREG(status.st_mode))
        return -ENOENT;
    AUTO_CLOSE int fd =
        openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct trace_reader *reader = fd < 0 ? NULL : read_from_start(fd);
    struct trace_record first;
    struct error error;
    struct utsname system;
    bool ours = reader && trace_reader_next(reader, &first, &error) == 1 &&
                first.type == TRACE_START && uname(&system) == 0 &&
                says(first.start.host, system.nodename) &&
                says(first.start.recording, provenance->recording) &&
                says(first.start.file, provenance->file);
    trace_reader_close(reader);
    return ours ? TAKE_FD(fd) : -ENOENT;
}

bool recovery_is_ours(int folder, const char *name, const struct provenance *provenance)
{
    AUTO_CLOSE int fd = open_if_ours(folder, name, provenance);
    return fd >= 0;
}

static int write_to(void *fd, const void *data, size_t size)
{
    return file_write_all(*(const int *)fd, data, size);
}

/* Returns 1 if the original turns out to be closed already. */
static int copy_whole_chunks(int from, int to)
{
    struct trace_reader *reader = read_from_start(from);
    struct splice *splice = NULL;
    int status =
        reader
            ? splice_create(&(struct splice_options){.output = write_to, .context = &to}, &splice)
            : -ENOMEM;
    status = status ? status : splice_add(splice, reader);
    if (status == 0)
        status = trace_reader_progress(reader)->ending == TRACE_CLOSED
                     ? 1
                     : splice_finish(splice, "recovered");
    splice_destroy(splice);
    trace_reader_close(reader);
    return status;
}

/* By way of a copy, so that a second crash loses nothing. */
static int close_trace(int folder, const char *name, int fd)
{
    char temporary[NAME_MAX + 1];
    struct stat original;
    if (fstat(fd, &original))
        return -errno;
    snprintf(temporary, sizeof(temporary), ".ringside-recovering-%ju", (uintmax_t)original.st_ino);
    unlinkat(folder, temporary, 0);
    AUTO_CLOSE int copy = openat(folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int status = copy < 0 ? -errno : copy_whole_chunks(fd, copy);
    if (status == 0 && ((fchown(copy, original.st_uid, original.st_gid) && errno != EPERM) ||
                        futimens(copy, (struct timespec[]){original.st_atim, original.st_mtim}) ||
                        fsync(copy) || renameat(folder, temporary, folder, name)))
        status = -errno;
    if (status)
        unlinkat(folder, temporary, 0);
    return status != 1 ? status : fsync(fd) ? -errno : 0;
}

int recovery_finish(int folder, const char *name, const char *final_name,
                    const struct provenance *provenance)
{
    AUTO_CLOSE int fd = open_if_ours(folder, name, provenance);
    if (fd < 0 || (flock(fd, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK))
        return -ENOENT;
    int status = close_trace(folder, name, fd);
    return status || strcmp(name, final_name) == 0 ? status
                                                   : recovery_rename(folder, name, final_name);
}

int recovery_rename(int folder, const char *name, const char *final_name)
{
    int status = renameat2(folder, name, folder, final_name, RENAME_NOREPLACE) ? -errno : 0;
    /* NFS, for one, lacks the flag. */
    if (status == -EINVAL && faccessat(folder, final_name, F_OK, AT_SYMLINK_NOFOLLOW))
        status = renameat(folder, name, folder, final_name) ? -errno : 0;
    if (status == 0)
        fsync(folder);
    return status;
}
