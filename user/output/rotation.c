#include "output/rotation.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "output/upkeep.h"

struct rotation {
    struct storage base;
    struct rotation_options options;
    int folder;
    struct upkeep upkeep;
    /* The file being written. */
    int fd;
    struct file_name name;
    struct file_name unfinished;
};

/* Returns -EEXIST if another daemon has the name, which the next call then passes over. */
static int create_file(struct rotation *rotation)
{
    upkeep_name_next(&rotation->upkeep);
    rotation->name = rotation->upkeep.current;
    snprintf(rotation->unfinished.text, sizeof(rotation->unfinished.text),
             "%.128s" UPKEEP_UNFINISHED, rotation->name.text);
    AUTO_CLOSE int fd = openat(rotation->folder, rotation->unfinished.text,
                               O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 && errno != EEXIST)
        return -errno;
    rotation->upkeep.number++;
    if (fd < 0)
        return -EEXIST;
    /* The lock tells recovery, and whoever would replace the file, that it is being written. */
    if ((flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) ||
        faccessat(rotation->folder, rotation->name.text, F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
        unlinkat(rotation->folder, rotation->unfinished.text, 0);
        return -EEXIST;
    }
    rotation->fd = TAKE_FD(fd);
    return 0;
}

/* Makes the folder unless it is there, and returns a descriptor of it. */
static int make_folder(const struct rotation_options *options)
{
    bool made = mkdir(options->folder, 0700) == 0;
    if (!made && errno != EEXIST)
        return -errno;
    /* Only what we made is given away, not what a link in its place leads to. */
    int fd = open(options->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC | (made ? O_NOFOLLOW : 0));
    if (fd < 0)
        return -errno;
    if (made)
        user_file_give(fd, options->folder, options->owner);
    return fd;
}

/* Makes the folder again if it is gone, since users remove it to make room. */
static int create_file_and_folder(struct rotation *rotation)
{
    int status = create_file(rotation);
    if (status != -ENOENT)
        return status;
    int folder = make_folder(&rotation->options);
    if (folder < 0)
        return folder;
    close(rotation->folder);
    rotation->folder = rotation->upkeep.folder = folder;
    return create_file(rotation);
}

static void while_waiting(struct storage *self)
{
    struct rotation *rotation = (struct rotation *)self;
    /* To a host that cannot see the lock, a file that never changes is a leftover. */
    if (rotation->fd >= 0)
        futimens(rotation->fd, NULL);
    upkeep_make_room(&rotation->upkeep);
}

static int begin(struct storage *self, const char **file_name)
{
    struct rotation *rotation = (struct rotation *)self;
    upkeep_run(&rotation->upkeep);
    for (int status; (status = create_file_and_folder(rotation));)
        if (status != -EEXIST && (status = storage_wait_out(self, status)))
            return status;
    user_file_give(rotation->fd, rotation->unfinished.text, rotation->options.owner);
    *file_name = rotation->name.text;
    return 0;
}

static int write_some(struct storage *self, const void *data, size_t size)
{
    struct rotation *rotation = (struct rotation *)self;
    upkeep_run(&rotation->upkeep);
    return storage_write_to(self, rotation->fd, data, size);
}

static int sync_file(struct storage *self)
{
    return fsync(((struct rotation *)self)->fd) ? -errno : 0;
}

static int end(struct storage *self, uint64_t first_time __attribute__((unused)),
               uint64_t last_time __attribute__((unused)))
{
    struct rotation *rotation = (struct rotation *)self;
    int status = sync_file(self);
    while (status == 0 && (status = recovery_rename(rotation->folder, rotation->unfinished.text,
                                                    rotation->name.text)))
        status = storage_wait_out(self, status);
    if (status == -ENOENT && !rotation->options.saves)
        log_warning("%s/%s was taken away while it was being written", rotation->options.folder,
                    rotation->unfinished.text);
    else if (status)
        return status;
    close(TAKE_FD(rotation->fd));
    upkeep_note_finished(&rotation->upkeep);
    upkeep_run(&rotation->upkeep);
    return 0;
}

static void destroy(struct storage *self)
{
    struct rotation *rotation = (struct rotation *)self;
    if (rotation->fd >= 0 && (rotation->options.saves || lseek(rotation->fd, 0, SEEK_CUR) == 0))
        unlinkat(rotation->folder, rotation->unfinished.text, 0);
    cleanup_close(&rotation->fd);
    close(rotation->folder);
    upkeep_deinit(&rotation->upkeep);
    free(rotation);
}

/* Takes over the descriptor. NULL if there is none, or no memory. */
static struct rotation *open_rotation(const struct rotation_options *options, int descriptor)
{
    AUTO_CLOSE int folder = descriptor;
    struct rotation *rotation = folder < 0 ? NULL : malloc(sizeof(*rotation));
    if (!rotation)
        return NULL;
    *rotation = (struct rotation){.base = {.begin = begin,
                                           .write = write_some,
                                           .sync = sync_file,
                                           .end = end,
                                           .destroy = destroy,
                                           .while_waiting = while_waiting,
                                           .waits_for_room = !options->saves},
                                  .options = *options,
                                  .folder = TAKE_FD(folder),
                                  .fd = -1};
    upkeep_init(&rotation->upkeep, options, rotation->folder);
    return rotation;
}

static int refuse_folder(const char *folder, int code, struct error *error)
{
    return error_set(error, code, "cannot use %s as a folder: %s; choose another", folder,
                     strerror(-code));
}

int rotation_check(const char *folder, struct error *error)
{
    AUTO_FREE char *copy = strdup(folder);
    AUTO_CLOSE int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT && copy)
        fd = open(dirname(copy), O_PATH | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? refuse_folder(folder, -errno, error) : 0;
}

int rotation_create(const struct rotation_options *options, struct storage **result,
                    struct error *error)
{
    int folder = make_folder(options);
    struct rotation *rotation = open_rotation(options, folder);
    if (!rotation)
        return refuse_folder(options->folder, folder < 0 ? folder : -ENOMEM, error);
    *result = &rotation->base;
    return 0;
}

void rotation_tidy(const struct rotation_options *options)
{
    AUTO_CLOSE int folder = open(options->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    CLEANUP(upkeep_deinit) struct upkeep upkeep;
    upkeep_init(&upkeep, options, folder);
    upkeep_run(&upkeep);
}
