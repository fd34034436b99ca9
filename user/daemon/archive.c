#include "daemon/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "daemon/upkeep.h"

struct archive {
    struct destination base;
    struct archive_options options;
    int folder;
    struct upkeep upkeep;
    /* The file in hand. */
    int fd;
    struct file_name name;
    struct file_name unfinished;
};

/* Returns -EEXIST if another daemon has the name, which the next call then passes over. */
static int create_file(struct archive *archive)
{
    upkeep_name_next(&archive->upkeep);
    archive->name = archive->upkeep.in_hand;
    snprintf(archive->unfinished.text, sizeof(archive->unfinished.text), "%.128s" UPKEEP_UNFINISHED,
             archive->name.text);
    AUTO_CLOSE int fd = openat(archive->folder, archive->unfinished.text,
                               O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno != EEXIST)
        return -errno;
    archive->upkeep.number++;
    if (fd < 0)
        return -EEXIST;
    /* The lock tells recovery, and whoever would replace the file, that it is being written. */
    if ((flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) ||
        faccessat(archive->folder, archive->name.text, F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
        unlinkat(archive->folder, archive->unfinished.text, 0);
        return -EEXIST;
    }
    archive->fd = TAKE_FD(fd);
    return 0;
}

/* Returns its descriptor. */
static int make_folder(const struct archive_options *options)
{
    bool made = mkdir(options->folder, 0700) == 0;
    if (!made && errno != EEXIST)
        return -errno;
    /* Only what we made is given away, not what a link in its place leads to. */
    int fd = open(options->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC | (made ? O_NOFOLLOW : 0));
    if (fd < 0)
        return -errno;
    if (made)
        output_give(fd, options->folder, options->owner);
    return fd;
}

/* Removing the whole folder is one way to make room. */
static int create_file_and_folder(struct archive *archive)
{
    int status = create_file(archive);
    if (status != -ENOENT)
        return status;
    int folder = make_folder(&archive->options);
    if (folder < 0)
        return folder;
    close(archive->folder);
    archive->folder = archive->upkeep.folder = folder;
    return create_file(archive);
}

static void while_waiting(struct destination *self)
{
    struct archive *archive = (struct archive *)self;
    /* To a host that cannot see the lock, a file that never changes is a leftover. */
    if (archive->fd >= 0)
        futimens(archive->fd, NULL);
    upkeep_make_room(&archive->upkeep);
}

static int begin(struct destination *self, const char **file_name)
{
    struct archive *archive = (struct archive *)self;
    upkeep_run(&archive->upkeep);
    for (int status; (status = create_file_and_folder(archive));)
        if (status != -EEXIST && (status = destination_wait_out(self, status)))
            return status;
    output_give(archive->fd, archive->unfinished.text, archive->options.owner);
    *file_name = archive->name.text;
    return 0;
}

static int write_some(struct destination *self, const void *data, size_t size)
{
    struct archive *archive = (struct archive *)self;
    upkeep_run(&archive->upkeep);
    return destination_write_to(self, archive->fd, data, size);
}

static int sync_file(struct destination *self)
{
    return fsync(((struct archive *)self)->fd) ? -errno : 0;
}

static int end(struct destination *self, uint64_t first_time __attribute__((unused)),
               uint64_t last_time __attribute__((unused)))
{
    struct archive *archive = (struct archive *)self;
    int status = sync_file(self);
    while (status == 0 && (status = recovery_rename(archive->folder, archive->unfinished.text,
                                                    archive->name.text)))
        status = destination_wait_out(self, status);
    if (status == -ENOENT && !archive->options.saves)
        log_warning("%s/%s was taken away while it was being written", archive->options.folder,
                    archive->unfinished.text);
    else if (status)
        return status;
    close(TAKE_FD(archive->fd));
    upkeep_note_finished(&archive->upkeep);
    upkeep_run(&archive->upkeep);
    return 0;
}

static void destroy(struct destination *self)
{
    struct archive *archive = (struct archive *)self;
    if (archive->fd >= 0 && (archive->options.saves || lseek(archive->fd, 0, SEEK_CUR) == 0))
        unlinkat(archive->folder, archive->unfinished.text, 0);
    cleanup_close(&archive->fd);
    close(archive->folder);
    upkeep_deinit(&archive->upkeep);
    free(archive);
}

/* Takes over the descriptor. NULL if there is none, or no memory. */
static struct archive *open_archive(const struct archive_options *options, int descriptor)
{
    AUTO_CLOSE int folder = descriptor;
    struct archive *archive = folder < 0 ? NULL : malloc(sizeof(*archive));
    if (!archive)
        return NULL;
    *archive = (struct archive){.base = {.begin = begin,
                                         .write = write_some,
                                         .sync = sync_file,
                                         .end = end,
                                         .destroy = destroy,
                                         .while_waiting = while_waiting,
                                         .waits_for_room = !options->saves},
                                .options = *options,
                                .folder = TAKE_FD(folder),
                                .fd = -1};
    upkeep_init(&archive->upkeep, options, archive->folder);
    return archive;
}

static int refuse_folder(const char *folder, int code, struct error *error)
{
    return error_set(error, code, "cannot use %s as a folder: %s; choose another", folder,
                     strerror(-code));
}

int archive_check(const char *folder, struct error *error)
{
    AUTO_FREE char *copy = strdup(folder);
    AUTO_CLOSE int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT && copy)
        fd = open(dirname(copy), O_PATH | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? refuse_folder(folder, -errno, error) : 0;
}

int archive_create(const struct archive_options *options, struct destination **result,
                   struct error *error)
{
    int folder = make_folder(options);
    struct archive *archive = open_archive(options, folder);
    if (!archive)
        return refuse_folder(options->folder, folder < 0 ? folder : -ENOMEM, error);
    *result = &archive->base;
    return 0;
}

void archive_tidy(const struct archive_options *options)
{
    AUTO_CLOSE int folder = open(options->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    CLEANUP(upkeep_deinit) struct upkeep upkeep;
    upkeep_init(&upkeep, options, folder);
    upkeep_run(&upkeep);
}
