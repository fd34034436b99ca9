#include "async/marker.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "os/file.h"

bool async_is_marker(const char *path)
{
    static const char name[] = "/memfd:" RS_ASYNC_NAME;
    return path && strncmp(path, name, strlen(name)) == 0 &&
           (path[strlen(name)] == ' ' || path[strlen(name)] == '\0');
}

static bool is_in_memory(int fd)
{
    struct stat status;
    struct statfs system;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink == 0 &&
           fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC;
}

/* The seal keeps a mapping from SIGBUS. Only a memfd can have it, so no other file is written. */
static bool is_sealed(int fd)
{
    int seals = fcntl(fd, F_GET_SEALS);
    return seals >= 0 && seals & F_SEAL_SHRINK;
}

int async_open_marker(int procfs, pid_t tid, uint64_t start, uint64_t end, uint64_t inode)
{
    char path[80];
    snprintf(path, sizeof(path), "%d/map_files/%" PRIx64 "-%" PRIx64, tid, start, end);
    /* Another file may be mapped there by now, and must not be opened for writing. */
    AUTO_CLOSE int place = openat(procfs, path, O_PATH | O_CLOEXEC);
    if (place < 0)
        return -errno;
    struct stat status;
    if (fstat(place, &status) || status.st_ino != inode)
        return -ENOENT;
    if (!is_in_memory(place))
        return -EPROTO;
    snprintf(path, sizeof(path), "self/fd/%d", place);
    AUTO_CLOSE int fd = openat(procfs, path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return -errno;
    if (!is_sealed(fd))
        return -EPROTO;
    return TAKE_FD(fd);
}

int async_map_header(int fd, struct rs_async_header **result)
{
    struct stat status;
    uint64_t magic;
    if (!is_sealed(fd) || !is_in_memory(fd) || fstat(fd, &status) ||
        status.st_size != RS_ASYNC_FILE_SIZE || file_read_at(fd, &magic, sizeof(magic), 0) ||
        magic != RS_ASYNC_MAGIC)
        return -EPROTO;
    if (flock(fd, LOCK_EX | LOCK_NB))
        return errno == EWOULDBLOCK ? -EBUSY : -errno;
    void *header = mmap(NULL, sizeof(**result), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (header == MAP_FAILED)
        return errno == EPERM ? -EPROTO : -errno;
    /* A child of ours would otherwise keep the file open, and so locked, after our death. */
    madvise(header, sizeof(**result), MADV_DONTFORK);
    *result = header;
    return 0;
}
