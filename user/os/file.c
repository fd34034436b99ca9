#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/numbers.h"

ssize_t file_read_all(int fd, void *data, size_t size)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, (char *)data + done, size - done));
        if (got <= 0)
            return got < 0 ? -errno : (ssize_t)done;
        done += (size_t)got;
    }
    return (ssize_t)done;
}

int file_read_at(int fd, void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t got =
            TEMP_FAILURE_RETRY(pread(fd, (char *)data + done, size - done, (off_t)(offset + done)));
        if (got <= 0)
            return got < 0 ? -errno : -ENODATA;
        done += (size_t)got;
    }
    return 0;
}

int file_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (put >= 0)
            done += (size_t)put;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else
            return -errno;
    }
    return 0;
}

int file_write_patiently(int fd, const void *data, size_t size, int patience_ms)
{
    /* A pipe that polls as writable takes this much without blocking. */
    for (size_t done = 0; done < size; done += PIPE_BUF) {
        if (TEMP_FAILURE_RETRY(
                poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, patience_ms)) == 0)
            return -ETIMEDOUT;
        int status = file_write_all(fd, (const char *)data + done,
                                    size - done < PIPE_BUF ? size - done : PIPE_BUF);
        if (status)
            return status;
    }
    return 0;
}

int file_load(int folder, const char *path, struct buffer *out)
{
    enum {
        STEP = 16384
    };
    out->size = 0;
    AUTO_CLOSE int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    for (;;) {
        void *space = buffer_extend(out, STEP);
        if (!space)
            return -ENOMEM;
        ssize_t got = file_read_all(fd, space, STEP);
        out->size -= STEP - (got > 0 ? (size_t)got : 0);
        if (got < STEP)
            return got < 0 ? (int)got : 0;
    }
}

long file_load_number(int folder, const char *path, long fallback)
{
    CLEANUP(buffer_deinit) struct buffer text = {0};
    if (file_load(folder, path, &text) || text.size == 0)
        return fallback;
    return strtol(buffer_text(&text), NULL, 10);
}

static int open_in_root(int root, const char *path, unsigned flags)
{
    struct open_how how = {.flags = flags | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    return root < 0 ? open(path, (int)how.flags)
                    : (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
}

int file_open_regular(int root, const char *path)
{
    AUTO_CLOSE int handle = open_in_root(root, path, O_PATH);
    struct stat status;
    if (handle < 0 || fstat(handle, &status))
        return -errno;
    if (!S_ISREG(status.st_mode))
        return -EINVAL;
    /* Through the handle, so that the path cannot be swapped now. A lease would block the open. */
    char again[32];
    snprintf(again, sizeof(again), "/proc/self/fd/%d", handle);
    int fd = open(again, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        fd = open_in_root(root, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    return fd < 0 ? -errno : file_hide_from_forks(fd);
}

int file_hide_from_forks(int fd)
{
    if (fd >= FILE_ALWAYS_INHERITED)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, FILE_ALWAYS_INHERITED);
    if (moved < 0)
        return fd;
    close(fd);
    return moved;
}

int file_from_memory(const void *data, size_t size)
{
    AUTO_CLOSE int fd = memfd_create("ringside", MFD_CLOEXEC);
    if (fd < 0)
        return -errno;
    int status = file_write_all(fd, data, size);
    if (status)
        return status;
    lseek(fd, 0, SEEK_SET);
    return TAKE_FD(fd);
}

void file_raise_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

int file_check_spare(unsigned count, struct error *error)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit))
        return 0;
    unsigned spare = 0;
    /* From the top, where they are nearly always free. */
    for (int fd = (int)MIN(limit.rlim_cur, INT_MAX); spare < count && fd-- > 0;)
        spare += fcntl(fd, F_GETFD) < 0;
    if (spare == count)
        return 0;
    return error_set(error, -EMFILE, "too many open files: %u more are needed; raise `ulimit -n`",
                     count - spare);
}
