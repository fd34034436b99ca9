#include "daemon/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "daemon/recovery.h"
#include "os/clock.h"

#define ENDING ".trace"
#define UNFINISHED ".part"
#define STAMP_LENGTH (sizeof("20260131T120000Z") - 1)

struct file_name {
    char text[144];
};

struct finished_file {
    uint64_t number;
    uint64_t size;
    uint64_t finished_at; /* UTC */
    struct file_name name;
};

struct archive {
    struct destination base;
    struct archive_options options;
    char prefix[80];
    int folder;
    bool scanned;
    ARRAY(struct finished_file) files; /* oldest first; empty if nothing is ever deleted */
    uint64_t total;
    uint64_t number;
    /* The file in hand. */
    int fd;
    struct file_name name;
    struct file_name unfinished;
};

static bool has_retention(const struct archive *archive)
{
    return archive->options.retention.age || archive->options.retention.size;
}

static void note_finished(struct archive *archive, const struct file_name *name, uint64_t number)
{
    struct stat status;
    if (!has_retention(archive) ||
        fstatat(archive->folder, name->text, &status, AT_SYMLINK_NOFOLLOW))
        return;
    struct finished_file file = {number, (uint64_t)status.st_size,
                                 clock_nanoseconds(status.st_mtim), *name};
    if (array_push(&archive->files, file) == 0)
        archive->total += file.size;
}

static bool is_ours(const struct archive *archive, const struct file_name *name)
{
    return recovery_is_ours(archive->folder, name->text,
                            &(struct provenance){archive->options.recording, name->text});
}

/* Others may have taken files away, as whatever collects them does. */
static void forget_vanished(struct archive *archive)
{
    size_t kept = 0;
    array_for_each(file, &archive->files) {
        if (faccessat(archive->folder, file->name.text, F_OK, 0) == 0)
            archive->files.items[kept++] = *file;
        else
            archive->total -= file->size;
    }
    archive->files.count = kept;
}

static void prune(struct archive *archive)
{
    const struct retention *retention = &archive->options.retention;
    if (retention->size && archive->total > retention->size)
        forget_vanished(archive);
    uint64_t now = archive->files.count ? clock_read_pair().utc : 0;
    size_t gone = 0;
    array_for_each(file, &archive->files) {
        bool too_old = retention->age && file->finished_at + retention->age < now;
        bool too_much =
            retention->size && archive->total > retention->size && gone + 1 < archive->files.count;
        if (!too_old && !too_much)
            break;
        /* It may have been replaced since. */
        if (is_ours(archive, &file->name) && unlinkat(archive->folder, file->name.text, 0))
            log_warning("cannot delete %s/%s: %m", archive->options.folder, file->name.text);
        archive->total -= file->size;
        gone++;
    }
    archive->files.count -= gone;
    if (gone)
        memmove(archive->files.items, archive->files.items + gone,
                archive->files.count * sizeof(struct finished_file));
}

/* Returns the file's number and its final name, or 0 if it is not of the series. */
static uint64_t parse_name(const struct archive *archive, const char *text, struct file_name *name)
{
    size_t before = strlen(archive->prefix) + STAMP_LENGTH + 1;
    if (strncmp(text, archive->prefix, strlen(archive->prefix)) != 0 || strlen(text) <= before ||
        strlen(text) >= sizeof(name->text) || strncmp(text + before - 2, "Z-", 2) != 0)
        return 0;
    const char *ending = text + before + strspn(text + before, "0123456789");
    if (ending - (text + before) > 18 ||
        (strcmp(ending, ENDING) != 0 && strcmp(ending, ENDING UNFINISHED) != 0))
        return 0;
    snprintf(name->text, sizeof(name->text), "%.*s" ENDING, (int)(ending - text), text);
    return strtoull(text + before, NULL, 10);
}

static void recover(const struct archive *archive, const char *unfinished,
                    const struct file_name *name)
{
    int status = recovery_finish(archive->folder, unfinished, name->text,
                                 &(struct provenance){archive->options.recording, name->text});
    if (status && status != -ENOENT)
        log_warning("cannot close %s/%s, which can still be read: %s", archive->options.folder,
                    unfinished, strerror(-status));
}

static int compare_files(const void *left, const void *right)
{
    return COMPARE(((const struct finished_file *)left)->number,
                   ((const struct finished_file *)right)->number);
}

/* Twice, since a file that is renamed during a listing may be in it under either name, or both. */
static void scan(struct archive *archive)
{
    archive->scanned = true;
    AUTO_CLOSE int fd = openat(archive->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (listing)
        (void)TAKE_FD(fd);
    for (int pass = 0; listing && pass < 2; pass++) {
        rewinddir(listing);
        for (const struct dirent *entry; (entry = readdir(listing));) {
            struct file_name name;
            uint64_t number = parse_name(archive, entry->d_name, &name);
            bool finished = number && strcmp(entry->d_name, name.text) == 0;
            archive->number = MAX(archive->number, number);
            if (pass == 0 && number && !finished)
                recover(archive, entry->d_name, &name);
            else if (pass == 1 && finished && has_retention(archive) && is_ours(archive, &name))
                note_finished(archive, &name, number);
        }
    }
    array_sort(&archive->files, compare_files);
    prune(archive);
}

static int create_file(struct archive *archive)
{
    char stamp[STAMP_LENGTH + 1];
    time_t now = time(NULL);
    struct tm parts;
    strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
    snprintf(archive->name.text, sizeof(archive->name.text), "%s%s-%06" PRIu64 ENDING,
             archive->prefix, stamp, archive->number + 1);
    snprintf(archive->unfinished.text, sizeof(archive->unfinished.text), "%.128s" UNFINISHED,
             archive->name.text);
    archive->fd = openat(archive->folder, archive->unfinished.text,
                         O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int status = archive->fd < 0 ? -errno : 0;
    archive->number += status == 0 || status == -EEXIST;
    return status;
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
    archive->folder = folder;
    return create_file(archive);
}

/* Files that age meanwhile may be what makes room. */
static void while_waiting(struct destination *self)
{
    prune((struct archive *)self);
}

static int begin(struct destination *self, const char **file_name)
{
    struct archive *archive = (struct archive *)self;
    if (!archive->scanned)
        scan(archive);
    for (int status; (status = create_file_and_folder(archive));)
        if (status != -EEXIST && (status = destination_wait_out(self, status)))
            return status;
    /* It tells recovery that the file is not a leftover. */
    flock(archive->fd, LOCK_EX | LOCK_NB);
    output_give(archive->fd, archive->unfinished.text, archive->options.owner);
    *file_name = archive->name.text;
    return 0;
}

static int write_some(struct destination *self, const void *data, size_t size)
{
    struct archive *archive = (struct archive *)self;
    if (archive->options.retention.age)
        prune(archive);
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
    note_finished(archive, &archive->name, archive->number);
    prune(archive);
    return 0;
}

static void destroy(struct destination *self)
{
    struct archive *archive = (struct archive *)self;
    if (archive->fd >= 0 && (archive->options.saves || lseek(archive->fd, 0, SEEK_CUR) == 0))
        unlinkat(archive->folder, archive->unfinished.text, 0);
    cleanup_close(&archive->fd);
    close(archive->folder);
    array_free(&archive->files);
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
    snprintf(archive->prefix, sizeof(archive->prefix), "%s%s-", options->recording,
             options->saves ? ".saved" : "");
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
    struct archive *archive =
        open_archive(options, open(options->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!archive)
        return;
    scan(archive);
    destroy(&archive->base);
}
