#include "output/upkeep.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/cleanup.h"
#include "os/clock.h"

#define ENDING ".trace"
#define STAMP_LENGTH (sizeof("20260131T120000Z") - 1)
#define SCAN_EVERY_NS (60 * NS_PER_SECOND)
/* A host that has written beside us may only be restarting, and keeps its files for this long. */
#define RESTART_NS (600 * NS_PER_SECOND)

struct kept_file {
    uint64_t number;
    struct file_name name; /* the final name, even while the file is unfinished */
    bool is_unfinished;
    bool is_spared; /* it, or its host, may be in use: retention neither counts nor deletes it */
    bool is_gone;
    struct file_facts facts;
};

struct usage {
    uint64_t size;
    uint64_t occupied;
    const struct kept_file *newest;
};

void upkeep_init(struct upkeep *upkeep, const struct rotation_options *options, int folder)
{
    *upkeep =
        (struct upkeep){.options = *options, .folder = folder, .started_at = clock_read_pair().utc};
    snprintf(upkeep->prefix, sizeof(upkeep->prefix), "%s%s-", options->recording,
             options->saves ? ".saved" : "");
}

void upkeep_deinit(struct upkeep *upkeep)
{
    array_free(&upkeep->files);
}

void upkeep_name_next(struct upkeep *upkeep)
{
    char stamp[STAMP_LENGTH + 1];
    time_t now = time(NULL);
    struct tm parts;
    strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
    snprintf(upkeep->current.text, sizeof(upkeep->current.text), "%s%s-%06" PRIu64 ENDING,
             upkeep->prefix, stamp, upkeep->number + 1);
}

/* Returns whether the name is of the series. */
static bool parse_name(const struct upkeep *upkeep, const char *text, struct kept_file *file)
{
    size_t before = strlen(upkeep->prefix) + STAMP_LENGTH + 1;
    if (strncmp(text, upkeep->prefix, strlen(upkeep->prefix)) != 0 || strlen(text) <= before ||
        strlen(text) >= sizeof(file->name.text) || strncmp(text + before - 2, "Z-", 2) != 0)
        return false;
    const char *ending = text + before + strspn(text + before, "0123456789");
    *file = (struct kept_file){.number = strtoull(text + before, NULL, 10),
                               .is_unfinished = strcmp(ending, ENDING UPKEEP_UNFINISHED) == 0};
    snprintf(file->name.text, sizeof(file->name.text), "%.*s" ENDING, (int)(ending - text), text);
    return file->number && ending - (text + before) <= 18 &&
           (file->is_unfinished || strcmp(ending, ENDING) == 0);
}

void upkeep_paths_deinit(struct upkeep_paths *paths)
{
    array_for_each(path, &paths->list)
        free(*path);
    array_free(&paths->list);
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

/* A file that is renamed during the listing can be there under both of its names. */
static void drop_second_names(struct upkeep_paths *paths)
{
    array_sort(&paths->list, compare_paths);
    size_t kept = 0;
    array_for_each(path, &paths->list) {
        const char *last = kept ? paths->list.items[kept - 1] : NULL;
        if (last && strncmp(*path, last, strlen(last)) == 0)
            free(*path);
        else
            paths->list.items[kept++] = *path;
    }
    paths->list.count = kept;
}

int upkeep_list_paths(const char *folder, const char *recording, size_t limit,
                      struct upkeep_paths *paths)
{
    AUTO_CLOSEDIR DIR *listing = opendir(folder);
    if (!listing)
        return -errno;
    CLEANUP(upkeep_deinit) struct upkeep series;
    upkeep_init(&series, &(struct rotation_options){.folder = folder, .recording = recording}, -1);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct kept_file file;
        if (!parse_name(&series, entry->d_name, &file))
            continue;
        if (paths->list.count == limit)
            return -E2BIG;
        char *path;
        if (array_reserve(&paths->list, 1) || asprintf(&path, "%s/%s", folder, entry->d_name) < 0)
            return -ENOMEM;
        paths->list.items[paths->list.count++] = path;
    }
    drop_second_names(paths);
    return 0;
}

static struct file_name present_name(const struct kept_file *file)
{
    struct file_name name;
    snprintf(name.text, sizeof(name.text), "%.128s%s", file->name.text,
             file->is_unfinished ? UPKEEP_UNFINISHED : "");
    return name;
}

static bool has_retention(const struct upkeep *upkeep)
{
    return upkeep->options.retention.age || upkeep->options.retention.size;
}

/* Renews the file's facts, and returns whether it is ours. No file of ours is finished blank. */
static bool inspect(const struct upkeep *upkeep, struct kept_file *file)
{
    struct trace_origin origin = {upkeep->options.recording, file->name.text};
    return recovery_inspect(upkeep->folder, present_name(file).text, &origin, &file->facts) &&
           (file->is_unfinished || !file->facts.is_blank);
}

static void forget_gone_files(struct upkeep *upkeep)
{
    size_t kept = 0;
    while (kept < upkeep->files.count && !upkeep->files.items[kept].is_gone)
        kept++;
    for (size_t i = kept; i < upkeep->files.count; i++)
        if (!upkeep->files.items[i].is_gone)
            upkeep->files.items[kept++] = upkeep->files.items[i];
    upkeep->files.count = kept;
}

static void delete_file(const struct upkeep *upkeep, struct kept_file *file)
{
    file->is_gone = true;
    /* The file may have been replaced, or taken up for recovery, since it was listed. */
    if (!inspect(upkeep, file) || file->facts.is_locked)
        return;
    struct file_name name = present_name(file);
    int status = recovery_delete(upkeep->folder, name.text);
    if (status && status != -ENOENT)
        log_warning("cannot delete %s/%s: %s", upkeep->options.folder, name.text,
                    strerror(-status));
}

static bool counts_for_retention(const struct kept_file *file)
{
    return !file->is_spared && !file->is_gone && !file->facts.is_blank;
}

static struct usage add_up(const struct upkeep *upkeep)
{
    struct usage usage = {0};
    array_for_each(file, &upkeep->files) {
        if (!counts_for_retention(file))
            continue;
        usage.size += file->facts.size;
        usage.occupied += file->facts.occupied;
        usage.newest = file;
    }
    return usage;
}

/* Others may have taken files away, as whatever collects them does. */
static struct usage add_up_afresh(struct upkeep *upkeep)
{
    array_for_each(file, &upkeep->files)
        if (counts_for_retention(file) &&
            faccessat(upkeep->folder, present_name(file).text, F_OK, 0))
            file->is_gone = true;
    return add_up(upkeep);
}

static void prune(struct upkeep *upkeep)
{
    const struct retention *retention = &upkeep->options.retention;
    struct usage usage = add_up(upkeep);
    if (retention->size && usage.size > retention->size)
        usage = add_up_afresh(upkeep);
    uint64_t now = usage.newest ? clock_read_pair().utc : 0;
    array_for_each(file, &upkeep->files) {
        bool too_old = retention->age && file->facts.changed_at + retention->age < now;
        bool too_much = retention->size && usage.size > retention->size && file != usage.newest;
        if (counts_for_retention(file) && (too_old || too_much)) {
            usage.size -= file->facts.size;
            delete_file(upkeep, file);
        }
    }
    forget_gone_files(upkeep);
}

void upkeep_note_finished(struct upkeep *upkeep)
{
    struct kept_file file;
    if (has_retention(upkeep) && parse_name(upkeep, upkeep->current.text, &file) &&
        inspect(upkeep, &file))
        (void)array_push(&upkeep->files, file);
    upkeep->current = (struct file_name){0};
}

static int compare_files(const void *left, const void *right)
{
    const struct kept_file *one = left;
    const struct kept_file *other = right;
    if (one->number != other->number)
        return COMPARE(one->number, other->number);
    return strcmp(one->name.text, other->name.text);
}

/* The first `known` files are sorted. A finished one among them need not be opened again. */
static void take_entry(struct upkeep *upkeep, const char *text, size_t known)
{
    struct kept_file file;
    if (!parse_name(upkeep, text, &file) || strcmp(file.name.text, upkeep->current.text) == 0)
        return;
    upkeep->number = MAX(upkeep->number, file.number);
    if (!file.is_unfinished && !has_retention(upkeep))
        return;
    struct kept_file *earlier =
        known ? bsearch(&file, upkeep->files.items, known, sizeof(file), compare_files) : NULL;
    if (earlier && !earlier->is_unfinished && !earlier->facts.is_locked && !file.is_unfinished)
        earlier->is_gone = false;
    else if (inspect(upkeep, &file))
        (void)array_push(&upkeep->files, file);
}

static void list_files(struct upkeep *upkeep)
{
    AUTO_CLOSE int fd = openat(upkeep->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing)
        return;
    (void)TAKE_FD(fd);
    array_sort(&upkeep->files, compare_files);
    array_for_each(file, &upkeep->files)
        file->is_gone = true;
    size_t known = upkeep->files.count;
    for (const struct dirent *entry; (entry = readdir(listing));)
        take_entry(upkeep, entry->d_name, known);
    forget_gone_files(upkeep);
    array_sort(&upkeep->files, compare_files);
}

static void spare_host(struct upkeep *upkeep, uint64_t host)
{
    array_for_each(file, &upkeep->files)
        if (file->facts.host != RECOVERY_THIS_HOST && !file->facts.is_blank &&
            (file->facts.host == host || host == RECOVERY_UNKNOWN_HOST))
            file->is_spared = true;
}

/*
 * A host that is alive applies its own retention, which may be longer. A blank file that is locked
 * could be any host's; but on a full disk it stays blank until room is made. Returns whether any
 * file is spared.
 */
static bool spare_live_hosts(struct upkeep *upkeep, uint64_t quiet_time, bool disk_is_full)
{
    array_for_each(file, &upkeep->files)
        file->is_spared = false;
    bool any = false;
    array_for_each(file, &upkeep->files) {
        const struct file_facts *facts = &file->facts;
        bool is_finished_here = !file->is_unfinished && facts->host == RECOVERY_THIS_HOST;
        if (file->is_spared || is_finished_here || !recovery_may_be_in_use(facts, quiet_time))
            continue;
        any = file->is_spared = true;
        if (!facts->is_blank || (facts->is_locked && !disk_is_full))
            spare_host(upkeep, facts->host);
    }
    return any;
}

/* Returns whether any file is spared. A host that stopped before ours began was a predecessor. */
static bool spare_neighbours(struct upkeep *upkeep)
{
    uint64_t here_since = upkeep->started_at;
    array_for_each(file, &upkeep->files)
        if (file->facts.host == RECOVERY_THIS_HOST)
            here_since = MIN(here_since, file->facts.changed_at);
    uint64_t recent = MAX(here_since, clock_read_pair().utc - RESTART_NS);
    bool any = false;
    array_for_each(file, &upkeep->files) {
        if (!counts_for_retention(file) || file->facts.host == RECOVERY_THIS_HOST ||
            file->facts.changed_at <= recent)
            continue;
        spare_host(upkeep, file->facts.host);
        any = true;
    }
    return any;
}

static uint64_t last_change(int folder)
{
    struct stat status;
    return fstat(folder, &status) ? 0 : clock_nanoseconds(status.st_mtim);
}

static void recover(struct upkeep *upkeep, struct kept_file *file)
{
    struct file_name name = present_name(file);
    int status =
        recovery_finish(upkeep->folder, name.text, file->name.text,
                        &(struct trace_origin){upkeep->options.recording, file->name.text});
    if (status == 0) {
        file->is_unfinished = false;
        file->is_gone = !inspect(upkeep, file);
    } else if (status != -ENOENT && status != upkeep->recovery_fault) {
        upkeep->recovery_fault = status;
        log_warning("cannot close %s/%s, which can still be read: %s", upkeep->options.folder,
                    name.text, strerror(-status));
    }
}

/*
 * The scan is repeated, since in a rolling update the old pod ends after the new one has started.
 */
static void scan(struct upkeep *upkeep, bool disk_is_full)
{
    uint64_t quiet_time = recovery_quiet_time(upkeep->folder);
    uint64_t changed_at = last_change(upkeep->folder);
    list_files(upkeep);
    bool is_shared = spare_live_hosts(upkeep, quiet_time, disk_is_full);
    is_shared |= spare_neighbours(upkeep);
    /* A listing can miss a file that is renamed meanwhile, and with it its host's sign of life. */
    if (last_change(upkeep->folder) != changed_at) {
        spare_host(upkeep, RECOVERY_UNKNOWN_HOST);
        is_shared = true;
    }
    /* Pruning is first, since recovery needs room for a copy. */
    prune(upkeep);
    array_for_each(file, &upkeep->files) {
        if (file->facts.is_blank && !file->is_spared)
            delete_file(upkeep, file);
        else if (file->is_unfinished)
            recover(upkeep, file);
    }
    forget_gone_files(upkeep);
    upkeep->scan_due = clock_now() + (is_shared ? MIN(quiet_time, SCAN_EVERY_NS) : SCAN_EVERY_NS);
}

static void run(struct upkeep *upkeep, bool disk_is_full)
{
    if (clock_now() >= upkeep->scan_due)
        scan(upkeep, disk_is_full);
    prune(upkeep);
}

void upkeep_run(struct upkeep *upkeep)
{
    run(upkeep, false);
}

/*
 * Deletes our oldest file early. Otherwise a size limit that the disk cannot hold would keep the
 * old files and lose all new ones, for good. It stops when our files take half of the disk, so that
 * another program that fills the disk cannot erase the history of that very incident.
 */
void upkeep_make_room(struct upkeep *upkeep)
{
    run(upkeep, true);
    struct statvfs disk;
    if (!upkeep->options.retention.size || fstatvfs(upkeep->folder, &disk) || !disk.f_blocks)
        return;
    uint64_t half = (uint64_t)disk.f_blocks * disk.f_frsize / 2;
    if (add_up(upkeep).occupied <= half)
        return;
    struct usage usage = add_up_afresh(upkeep);
    array_for_each(file, &upkeep->files) {
        if (usage.occupied <= half || file == usage.newest)
            return;
        if (!counts_for_retention(file))
            continue;
        if (!upkeep->has_told_of_full_disk)
            log_warning("the disk of %s is full at %s, short of --retain-size, so the oldest files "
                        "go early",
                        upkeep->options.folder, text_size(usage.size).text);
        upkeep->has_told_of_full_disk = true;
        delete_file(upkeep, file);
        return;
    }
}
