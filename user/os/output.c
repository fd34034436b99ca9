#include "os/output.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/text.h"

static void give_to_sudo_user(int fd, const char *path)
{
    const char *user = getenv("SUDO_UID");
    const char *group = getenv("SUDO_GID");
    uint64_t uid;
    uint64_t gid;
    if (geteuid() != 0 || !user || text_parse_count(user, &uid))
        return;
    if (!group || text_parse_count(group, &gid))
        gid = (gid_t)-1;
    if (fchown(fd, (uid_t)uid, (gid_t)gid))
        log_warning("%s stays root's: %m", path);
}

/* /dev/stdout and its like may lead to a regular file, but are not ours to rename. */
static bool is_stream(const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return true;
    bool system = strncmp(path, "/dev/", 5) == 0 || strncmp(path, "/proc/", 6) == 0;
    return system && lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

static int keep_earlier(const char *path, struct error *error)
{
    struct stat status;
    if (lstat(path, &status))
        return 0;
    /* An empty file, as from mktemp, is no reason to lose the trace before it. */
    if (status.st_size == 0 && unlink(path) == 0)
        return 0;
    AUTO_FREE char *old = NULL;
    if (asprintf(&old, "%s.old", path) < 0)
        return error_system(error, -ENOMEM, "keep the earlier trace");
    if (rename(path, old))
        return error_set(error, -errno,
                         "cannot keep the earlier %s as %s: %m; choose another file with -o", path,
                         old);
    return 0;
}

int output_open(const char *path, enum output_kind kind, struct error *error)
{
    int fd;
    if (strcmp(path, "-") == 0) {
        fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    } else if (is_stream(path)) {
        fd = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    } else {
        int status = kind == OUTPUT_TRACE ? keep_earlier(path, error) : 0;
        if (status)
            return status;
        /* Only a file that we made is given away, so a planted link gains nothing. */
        fd =
            open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kind == OUTPUT_TRACE ? 0600 : 0666);
        if (fd >= 0)
            give_to_sudo_user(fd, path);
        else if (errno == EEXIST && kind == OUTPUT_RESULT)
            fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    }
    if (fd < 0)
        return error_set(error, -errno, "cannot write %s: %m; choose another file with -o", path);
    return fd;
}
