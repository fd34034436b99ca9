#include "os/user_file.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "os/user_file_name.h"

struct user_file_owner user_file_sudo_user(void)
{
    const char *user = getenv("SUDO_UID");
    const char *group = getenv("SUDO_GID");
    uint64_t uid;
    uint64_t gid;
    if (geteuid() != 0 || !user || text_parse_count(user, &uid))
        return USER_FILE_OURS;
    if (!group || text_parse_count(group, &gid))
        gid = (gid_t)-1;
    return (struct user_file_owner){(uid_t)uid, (gid_t)gid};
}

void user_file_give(int fd, const char *path, struct user_file_owner owner)
{
    if (owner.uid != USER_FILE_OURS.uid && fchown(fd, owner.uid, owner.gid))
        log_warning("%s stays root's: %m", path);
}

/* /dev/stdout and its like may lead to a regular file, but are not ours to rename. */
bool user_file_is_stream(const char *path)
{
    struct stat status;
    if (strcmp(path, "-") == 0 || (stat(path, &status) == 0 && !S_ISREG(status.st_mode)))
        return true;
    return fnmatch("@(/dev/std@(in|out|err)|/dev/fd/*|/proc/*/fd/*)", path,
                   FNM_EXTMATCH | FNM_PATHNAME) == 0;
}

bool user_file_is_standard(const char *path)
{
    struct stat named;
    struct stat standard;
    if (strcmp(path, "-") == 0)
        return true;
    return user_file_is_stream(path) && stat(path, &named) == 0 && !S_ISCHR(named.st_mode) &&
           fstat(STDOUT_FILENO, &standard) == 0 && named.st_dev == standard.st_dev &&
           named.st_ino == standard.st_ino;
}

int user_file_open_stream(const char *path, int flags, struct error *error)
{
    bool standard = strcmp(path, "-") == 0;
    struct stat status;
    if (!standard && stat(path, &status) == 0 && S_ISBLK(status.st_mode))
        return error_set(error, -EEXIST, "%s is a disk; choose another file with -o", path);
    /* Opened anew, the file behind /dev/stdout would be written over from its start. */
    int fd = standard ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
                      : open(path, O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC | flags);
    return fd < 0 ? user_file_name_refuse(path, -errno, error) : fd;
}

/*
 * Returns a descriptor that keeps recordings away from the earlier export, or -ENOENT if there is
 * none. The lock is shared, since of two exports the later simply wins.
 */
static int seize_earlier(const struct user_file *file, struct error *error)
{
    enum user_file_kind kind;
    int found = -ESTALE;
    for (int attempt = 0; found == -ESTALE && attempt < OUTPUT_ATTEMPTS; attempt++)
        found = user_file_name_seize(file->path, LOCK_SH, &kind);
    AUTO_CLOSE int fd = found;
    if (fd == -ELOOP)
        return error_set(error, fd,
                         "%s is a link to nothing; remove it, or choose another file with -o",
                         file->name);
    if (fd < 0)
        return user_file_name_refuse(file->name, fd, error);
    if (kind == OUTPUT_TRACE || kind == OUTPUT_FOREIGN)
        return error_set(error, -EEXIST,
                         "%s exists and is %s; remove it, or choose another file with -o",
                         file->name, kind == OUTPUT_TRACE ? "a trace" : "not an earlier export");
    return TAKE_FD(fd);
}

/* Opening the earlier file first leaves it to the kernel whether we may, and may follow a link. */
static int find_destination(struct user_file *file, const char *path, struct stat *earlier)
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
static int create_temporary(struct user_file *file, mode_t mode)
{
    AUTO_FREE char *copy = strdup(file->path);
    file->temporary = user_file_name_beside(file->path);
    if (!copy || !file->temporary)
        return -errno;
    const char *folder = dirname(copy);
    bool can_link = access("/proc/self/fd", F_OK) == 0;
    int fd = can_link ? open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode) : -1;
    if (fd >= 0)
        return fd;
    fd = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    file->has_temporary = fd >= 0;
    return fd < 0 ? -errno : fd;
}

static int open_replacement(struct user_file *file, const char *path, struct error *error)
{
    struct stat earlier = {0};
    int status = -ESTALE;
    for (int attempt = 0; status == -ESTALE && attempt < OUTPUT_ATTEMPTS; attempt++) {
        free(TAKE(file->path));
        status = find_destination(file, path, &earlier);
    }
    if (status)
        return user_file_name_refuse(path, status, error);
    AUTO_CLOSE int replaced = seize_earlier(file, error);
    if (replaced < 0 && replaced != -ENOENT)
        return replaced;
    int fd = create_temporary(file, earlier.st_mode ? 0600 : 0666);
    if (fd < 0)
        return user_file_name_refuse(path, fd, error);
    if (!earlier.st_mode)
        user_file_give(fd, path, user_file_sudo_user());
    else if (fchmod(fd, earlier.st_mode & ACCESSPERMS) ||
             (fchown(fd, earlier.st_uid, earlier.st_gid) && errno != EPERM))
        log_warning("%s does not keep its mode and owner: %m", path);
    return fd;
}

int user_file_open(struct user_file *file, const char *path, struct error *error)
{
    bool standard = strcmp(path, "-") == 0;
    *file = (struct user_file){.name = standard ? "standard output" : path};
    AUTO_CLOSE int fd = user_file_is_stream(path) ? user_file_open_stream(path, 0, error)
                                                  : open_replacement(file, path, error);
    if (fd < 0)
        return fd;
    file->stream = fdopen(fd, "w");
    if (!file->stream)
        return error_system(error, -errno, "open the output");
    fd = -1;
    return 0;
}

static int name_temporary(struct user_file *file)
{
    char link[32];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fileno(file->stream));
    file->has_temporary = file->has_temporary ||
                          linkat(AT_FDCWD, link, AT_FDCWD, file->temporary, AT_SYMLINK_FOLLOW) == 0;
    return file->has_temporary ? 0 : -errno;
}

/* Looks again, since a recording may have taken the name while the export was being written. */
static int take_name(const struct user_file *file, struct error *error)
{
    int status = -EEXIST;
    for (int attempt = 0; status == -EEXIST && attempt < OUTPUT_ATTEMPTS; attempt++) {
        AUTO_CLOSE int earlier = seize_earlier(file, error);
        if (earlier == -ENOENT)
            status = user_file_name_move(AT_FDCWD, file->temporary, file->path);
        else if (earlier >= 0)
            status = rename(file->temporary, file->path) ? -errno : 0;
        else
            return earlier;
    }
    return status ? user_file_name_refuse(file->name, status, error) : 0;
}

int user_file_commit(struct user_file *file, struct error *error)
{
    int status = fflush(file->stream) || ferror(file->stream) ? -(errno ? errno : EIO) : 0;
    if (status == 0 && file->path)
        status = name_temporary(file);
    if (fclose(TAKE(file->stream)) && status == 0)
        status = -errno;
    if (status)
        return error_set(error, status, "cannot write %s: %s", file->name, strerror(-status));
    status = file->path ? take_name(file, error) : 0;
    if (status == 0)
        file->has_temporary = false;
    return status;
}

void user_file_deinit(struct user_file *file)
{
    cleanup_fclose(&file->stream);
    if (file->has_temporary)
        unlink(file->temporary);
    free(file->path);
    free(file->temporary);
    *file = (struct user_file){0};
}
