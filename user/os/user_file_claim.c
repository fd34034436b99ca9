#include "os/user_file_claim.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "os/user_file_name.h"

static int refuse_foreign(const char *path, struct error *error)
{
    return error_set(error, -EEXIST,
                     "%s exists and is not a trace; remove it, or choose another file with -o",
                     path);
}

/* Not deleted yet, since the command may still turn out not to start. */
static int hide_oldest(struct user_file_claim *claim, const char *old)
{
    enum user_file_kind kind;
    AUTO_CLOSE int fd = user_file_name_seize(old, LOCK_EX, &kind);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    if (kind != OUTPUT_TRACE && kind != OUTPUT_EMPTY)
        return -EEXIST;
    AUTO_FREE char *hidden = user_file_name_beside(old);
    if (!hidden || rename(old, hidden))
        return -errno;
    claim->oldest = TAKE(hidden);
    return 0;
}

static int keep_earlier(struct user_file_claim *claim, struct error *error)
{
    AUTO_FREE char *old = NULL;
    if (asprintf(&old, "%s.old", claim->path) < 0)
        return error_system(error, -ENOMEM, "keep the earlier trace");
    int status = hide_oldest(claim, old);
    if (status == 0)
        status = user_file_name_move(AT_FDCWD, claim->path, old);
    if (status == 0) {
        claim->old = TAKE(old);
        return 0;
    }
    if (claim->oldest)
        user_file_name_move(AT_FDCWD, claim->oldest, old);
    free(TAKE(claim->oldest));
    const char *reason = status == -EEXIST || status == -ELOOP ? "that exists and is not a trace"
                         : status == -EBUSY                    ? "that is being written"
                                                               : strerror(-status);
    return error_set(error, status == -EBUSY ? -EEXIST : status,
                     "cannot keep the earlier %s as %s: %s; choose another file with -o",
                     claim->path, old, reason);
}

/* Returns 0 if it is worth trying to create the file again. */
static int make_way(struct user_file_claim *claim, bool only_new, struct error *error)
{
    const char *path = claim->path;
    enum user_file_kind kind;
    AUTO_CLOSE int earlier = user_file_name_seize(path, LOCK_EX, &kind);
    if (earlier == -ENOENT || earlier == -ESTALE)
        return 0;
    if (only_new && earlier < 0 && earlier != -EBUSY)
        return user_file_name_refuse(path, -EEXIST, error);
    if (earlier == -ELOOP)
        return error_set(error, -EEXIST,
                         "%s is a symbolic link; remove it, or choose another file with -o", path);
    if (earlier < 0)
        return user_file_name_refuse(path, earlier, error);
    /* An empty file, as from mktemp, is no reason to lose the trace before it. */
    if (kind == OUTPUT_EMPTY)
        return unlink(path) ? user_file_name_refuse(path, -errno, error) : 0;
    if (kind != OUTPUT_TRACE)
        return refuse_foreign(path, error);
    if (only_new)
        return user_file_name_refuse(path, -EEXIST, error);
    /* Another run has come and gone since we made way. Its trace is the earlier one now. */
    user_file_claim_settle(claim);
    return keep_earlier(claim, error);
}

/* Until it is locked, another run may take it for an empty leftover. */
static int create(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    int status = user_file_name_lock(fd, path, LOCK_EX);
    return status ? status : TAKE_FD(fd);
}

static int take_name(struct user_file_claim *claim, const struct user_file_claim_options *options,
                     struct error *error)
{
    for (int attempt = 0; attempt < OUTPUT_ATTEMPTS; attempt++) {
        claim->fd = create(claim->path);
        if (claim->fd >= 0) {
            claim->created = true;
            /* Only a file that we made is given away, so a planted link gains nothing. */
            user_file_give(claim->fd, claim->path, options->owner);
            return 0;
        }
        if (claim->fd != -EEXIST && claim->fd != -ESTALE)
            return user_file_name_refuse(claim->path, claim->fd, error);
        int status = make_way(claim, options->only_new, error);
        if (status)
            return status;
    }
    return user_file_name_refuse(claim->path, -EBUSY, error);
}

int user_file_claim_init(struct user_file_claim *claim, const char *path,
                         const struct user_file_claim_options *options, struct error *error)
{
    *claim = (struct user_file_claim){.path = strdup(path), .fd = -1};
    if (!claim->path)
        return error_system(error, -ENOMEM, "open the output");
    if (options->only_new || !user_file_is_stream(path))
        return take_name(claim, options, error);
    claim->fd = user_file_open_stream(path, options->stream_flags, error);
    if (claim->fd < 0)
        return claim->fd;
    /* The shell may have given us a file, which others must then leave alone. */
    struct stat status;
    if (fstat(claim->fd, &status) == 0 && S_ISREG(status.st_mode))
        flock(claim->fd, LOCK_EX | LOCK_NB);
    return 0;
}

void user_file_claim_settle(struct user_file_claim *claim)
{
    if (claim->oldest)
        unlink(claim->oldest);
    free(TAKE(claim->oldest));
    free(TAKE(claim->old));
    claim->created = false;
}

/* If another run has taken the name meanwhile, things stay as that run would have left them. */
static void undo(const struct user_file_claim *claim)
{
    if (claim->created)
        unlink(claim->path);
    if (claim->old && user_file_name_move(AT_FDCWD, claim->old, claim->path) == 0 && claim->oldest)
        user_file_name_move(AT_FDCWD, claim->oldest, claim->old);
}

void user_file_claim_deinit(struct user_file_claim *claim)
{
    if (!claim->path)
        return;
    undo(claim);
    user_file_claim_settle(claim);
    cleanup_close(&claim->fd);
    free(TAKE(claim->path));
}
