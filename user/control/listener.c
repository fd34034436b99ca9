#include "control/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "os/clock.h"
#include "os/file.h"

#define LOCK_GRACE_NS (500 * NS_PER_MS)

static int in_use(const char *path, struct error *error)
{
    return error_set(error, -EADDRINUSE,
                     "a daemon is already running at %s; use it, or choose another --socket", path);
}

/* A daemon that was killed holds its lock a moment longer, until its workers' process has ended. */
static int lock_soon(int fd)
{
    uint64_t deadline = clock_now() + LOCK_GRACE_NS;
    while (flock(fd, LOCK_EX | LOCK_NB)) {
        if (errno != EWOULDBLOCK)
            return -errno;
        if (clock_now() > deadline)
            return -EWOULDBLOCK;
        clock_sleep(2 * NS_PER_MS);
    }
    return 0;
}

static int take_lock(struct listener *listener, const char *path, struct error *error)
{
    for (;;) {
        AUTO_CLOSE int fd =
            open(listener->lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
        struct stat held;
        struct stat named;
        if (fd < 0 || fstat(fd, &held))
            return error_set(error, -errno,
                             "cannot make %s: %m; run with sudo, or choose another --socket",
                             listener->lock_path);
        /* Its notes name files that we will rewrite. */
        if (!S_ISREG(held.st_mode) || held.st_uid != geteuid() || held.st_mode & 077 ||
            held.st_nlink > 1)
            return error_set(error, -EEXIST,
                             "%s is not ours; remove it, or choose another --socket",
                             listener->lock_path);
        int status = lock_soon(fd);
        if (status)
            return status == -EWOULDBLOCK ? in_use(path, error)
                                          : error_system(error, status, "lock the socket");
        /* Else a daemon that was ending has just removed it. */
        if (stat(listener->lock_path, &named) == 0 && named.st_ino == held.st_ino) {
            listener->lock = TAKE_FD(fd);
            return 0;
        }
    }
}

static int remove_if_stale(const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat status;
    if (lstat(path, &status))
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return error_set(error, -EEXIST,
                         "%s is not a socket; remove it, or choose another --socket", path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return error_set(error, -errno, "cannot tell whether %s is in use: %m", path);
    if (connect(fd, (const struct sockaddr *)address, sizeof(*address)) == 0 ||
        errno != ECONNREFUSED)
        return in_use(path, error);
    return unlink(path) ? error_set(error, -errno, "cannot replace %s: %m", path) : 0;
}

int listener_init(struct listener *listener, const char *path, struct error *error)
{
    *listener = (struct listener){.fd = -1, .lock = -1};
    struct sockaddr_un address;
    int status = control_address(path, &address, error);
    if (status)
        return status;
    char *lock_path;
    if (asprintf(&lock_path, "%s.lock", path) < 0)
        return error_system(error, -ENOMEM, "make the socket");
    listener->lock_path = lock_path;
    status = take_lock(listener, path, error);
    if (status)
        return status;
    status = remove_if_stale(&address, error);
    if (status)
        return status;
    /* The file takes the socket's own mode, so it is never open to others. */
    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener->fd < 0 || fchmod(listener->fd, 0600) ||
        bind(listener->fd, (const struct sockaddr *)&address, sizeof(address)) ||
        listen(listener->fd, SOMAXCONN))
        return error_set(error, -errno, "cannot listen at %s: %m; choose another --socket", path);
    listener->path = strdup(path);
    return 0;
}

void listener_deinit(struct listener *listener)
{
    if (!listener->lock_path)
        return;
    if (listener->path)
        unlink(listener->path);
    cleanup_close(&listener->fd);
    if (listener->lock >= 0 && lseek(listener->lock, 0, SEEK_END) == 0)
        unlink(listener->lock_path);
    cleanup_close(&listener->lock);
    free(listener->path);
    free(listener->lock_path);
    *listener = (struct listener){.fd = -1, .lock = -1};
}

json_t *listener_read_notes(const struct listener *listener)
{
    lseek(listener->lock, 0, SEEK_SET);
    AUTO_JSON json_t *notes = json_loadfd(listener->lock, JSON_DISABLE_EOF_CHECK, NULL);
    return json_is_array(notes) ? TAKE(notes) : json_array();
}

int listener_write_notes(const struct listener *listener, const json_t *notes)
{
    AUTO_FREE char *text = json_array_size(notes) ? json_dumps(notes, JSON_COMPACT) : strdup("");
    if (!text)
        return -ENOMEM;
    lseek(listener->lock, 0, SEEK_SET);
    int status = file_write_all(listener->lock, text, strlen(text));
    if (status)
        return status;
    return ftruncate(listener->lock, (off_t)strlen(text)) ? -errno : 0;
}
