#include "os/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/text.h"

struct output_owner output_sudo_user(void)
{
    const char *user = getenv("SUDO_UID");
    const char *group = getenv("SUDO_GID");
    uint64_t uid;
    uint64_t gid;
    if (geteuid() != 0 || !user || text_parse_count(user, &uid))
        return OUTPUT_OURS;
    if (!group || text_parse_count(group, &gid))
        gid = (gid_t)-1;
    return (struct output_owner){(uid_t)uid, (gid_t)gid};
}

void output_give(int fd, const char *path, struct output_owner owner)
{
    if (owner.uid != OUTPUT_OURS.uid && fchown(fd, owner.uid, owner.gid))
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

int output_open(const char *path, struct error *error)
{
    return output_open_for(path, output_sudo_user(), 0, error);
}

int output_open_for(const char *path, struct output_owner owner, int flags, struct error *error)
{
    int fd;
    if (strcmp(path, "-") == 0) {
        fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    } else if (is_stream(path)) {
        fd = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC | flags);
    } else {
        int status = keep_earlier(path, error);
        if (status)
            return status;
        /* Only a file that we made is given away, so a planted link gains nothing. */
        fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd >= 0)
            output_give(fd, path, owner);
    }
    if (fd < 0)
        return error_set(error, -errno, "cannot write %s: %m; choose another file with -o", path);
    return fd;
}

/* Opening the earlier file first leaves it to the kernel whether we may, and may follow a link. */
static int find_destination(struct output_file *file, const char *path, struct stat *earlier)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 ? errno != ENOENT : fstat(fd, earlier) != 0)
        return -errno;
    file->path = fd < 0 ? strdup(path) : realpath(path, NULL);
    struct stat found;
    if (!file->path || (fd >= 0 && lstat(file->path, &found)))
        return -errno;
    bool swapped = fd >= 0 && (found.st_dev != earlier->st_dev || found.st_ino != earlier->st_ino);
    return swapped ? -ESTALE : 0;
}

/* Where the file system allows, it has no name yet, so that even a kill leaves nothing behind. */
static int create_temporary(struct output_file *file, mode_t mode)
{
    AUTO_FREE char *copy = strdup(file->path);
    uint64_t random;
    if (!copy || getrandom(&random, sizeof(random), 0) < 0)
        return -errno;
    const char *folder = dirname(copy);
    char *temporary;
    if (asprintf(&temporary, "%s/.ringside-%016" PRIx64, folder, random) < 0)
        return -ENOMEM;
    file->temporary = temporary;
    bool can_link = access("/proc/self/fd", F_OK) == 0;
    int fd = can_link ? open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode) : -1;
    if (fd >= 0)
        return fd;
    fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    file->has_temporary = fd >= 0;
    return fd < 0 ? -errno : fd;
}

static int open_replacement(struct output_file *file, const char *path, struct error *error)
{
    struct stat earlier = {0};
    int fd = find_destination(file, path, &earlier);
    fd = fd ? fd : create_temporary(file, earlier.st_mode ? 0600 : 0666);
    if (fd < 0)
        return error_set(error, fd, "cannot write %s: %s; choose another file with -o", path,
                         strerror(-fd));
    if (!earlier.st_mode)
        output_give(fd, path, output_sudo_user());
    else if (fchmod(fd, earlier.st_mode & ACCESSPERMS) ||
             (fchown(fd, earlier.st_uid, earlier.st_gid) && errno != EPERM))
        log_warning("%s does not keep its mode and owner: %m", path);
    return fd;
}

int output_file_open(struct output_file *file, const char *path, struct error *error)
{
    bool standard = strcmp(path, "-") == 0;
    *file = (struct output_file){.name = standard ? "standard output" : path};
    AUTO_CLOSE int fd = standard || is_stream(path) ? output_open(path, error)
                                                    : open_replacement(file, path, error);
    if (fd < 0)
        return fd;
    file->stream = fdopen(fd, "w");
    if (!file->stream)
        return error_system(error, -errno, "open the output");
    fd = -1;
    return 0;
}

static int name_temporary(struct output_file *file)
{
    char link[32];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fileno(file->stream));
    file->has_temporary = file->has_temporary ||
                          linkat(AT_FDCWD, link, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) == 0;
    return file->has_temporary ? 0 : -errno;
}

int output_file_commit(struct output_file *file, struct error *error)
{
    int status = fflush(file->stream) || ferror(file->stream) ? -(errno ? errno : EIO) : 0;
    if (status == 0 && file->path)
        status = name_temporary(file);
    if (fclose(TAKE(file->stream)) && status == 0)
        status = -errno;
    if (status == 0 && file->path && rename(file->temporary, file->path))
        status = -errno;
    if (status)
        return error_set(error, status, "cannot write %s: %s", file->name, strerror(-status));
    file->has_temporary = false;
    return 0;
}

void output_file_deinit(struct output_file *file)
{
    cleanup_fclose(&file->stream);
    if (file->has_temporary)
        unlink(file->temporary);
    free(file->path);
    free(file->temporary);
    *file = (struct output_file){0};
}
