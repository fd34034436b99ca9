#include "os/user_file_name.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/cleanup.h"

int user_file_name_lock(int fd, const char *path, int how)
{
    int failed = flock(fd, how | LOCK_NB);
    /* NFS gives only a shared lock on a file that is open for reading. It still finds a writer. */
    if (failed && errno == EBADF)
        failed = flock(fd, LOCK_SH | LOCK_NB);
    if (failed && errno == EWOULDBLOCK)
        return -EBUSY;
    struct stat opened;
    struct stat named;
    if (fstat(fd, &opened) || lstat(path, &named))
        return errno == ENOENT ? -ESTALE : -errno;
    return opened.st_dev == named.st_dev && opened.st_ino == named.st_ino ? 0 : -ESTALE;
}

int user_file_name_seize(const char *path, int how, enum user_file_kind *kind)
{
    struct stat found;
    if (lstat(path, &found))
        return -errno;
    if (S_ISLNK(found.st_mode))
        return -ELOOP;
    if (!S_ISREG(found.st_mode))
        return S_ISDIR(found.st_mode) ? -EISDIR : -EEXIST;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int status = user_file_name_lock(fd, path, how);
    if (status)
        return status;
    status = user_file_kind_of(fd);
    if (status < 0)
        return status;
    *kind = status;
    return TAKE_FD(fd);
}

int user_file_name_move(int folder, const char *from, const char *to)
{
    if (renameat2(folder, from, folder, to, RENAME_NOREPLACE) == 0)
        return 0;
    if (errno != EINVAL)
        return -errno;
    /* NFS, for one, lacks the flag. */
    if (faccessat(folder, to, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return -EEXIST;
    return renameat(folder, from, folder, to) ? -errno : 0;
}

char *user_file_name_beside(const char *path)
{
    uint64_t random;
    if (getrandom(&random, sizeof(random), 0) < 0)
        return NULL;
    int folder = (int)(basename(path) - path);
    char *name;
    return asprintf(&name, "%.*s.ringside-%016" PRIx64, folder, path, random) < 0 ? NULL : name;
}

int user_file_name_refuse(const char *path, int code, struct error *error)
{
    if (code == -EBUSY)
        return error_set(error, code, "a recording is writing %s; choose another file with -o",
                         path);
    return error_set(error, code, "cannot write %s: %s; choose another file with -o", path,
                     strerror(-code));
}
