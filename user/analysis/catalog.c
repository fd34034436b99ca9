#include "analysis/catalog.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "analysis/folder.h"
#include "analysis/names.h"
#include "base/cleanup.h"
#include "base/text.h"

#define MAX_WARNINGS 10
/* NTP steers both clocks alike, so within a boot only a step or a suspend parts them. */
#define SAME_BOOT_NS NS_PER_SECOND
/* Far less than PIDs take to wrap round. */
#define SAME_MOMENT_NS (50 * NS_PER_MS)

void catalog_deinit(struct catalog *catalog)
{
    array_for_each(file, &catalog->files)
        free(file->path);
    array_free(&catalog->files);
}

void catalog_remove(struct catalog *catalog,
                    bool (*is_needless)(const struct catalog_file *file, const void *context),
                    const void *context)
{
    size_t kept = 0;
    array_for_each(file, &catalog->files) {
        if (is_needless(file, context))
            free(file->path);
        else
            catalog->files.items[kept++] = *file;
    }
    catalog->files.count = kept;
}

static bool is_folder(const char *path)
{
    struct stat status;
    return strcmp(path, "-") != 0 && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool catalog_is_needless(struct trace_paths paths)
{
    return paths.count == 1 && !is_folder(paths.items[0]);
}

void catalog_warn(struct catalog *catalog, const char *format, ...)
{
    struct error line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line.text, sizeof(line.text), format, arguments);
    va_end(arguments);
    if (catalog->warnings++ <= MAX_WARNINGS)
        log_warning("%s",
                    catalog->warnings <= MAX_WARNINGS ? line.text : "further files are not listed");
}

void catalog_give_up(struct catalog *catalog, const struct catalog_file *file, int code,
                     const struct error *cause)
{
    struct stat link;
    if (code == -ENOENT && !file->named && lstat(file->path, &link) != 0) {
        catalog_warn(catalog, "%s was deleted before it could be read", file->path);
        return;
    }
    catalog->unreadable++;
    catalog_warn(catalog, "%s", cause->text);
}

static uint64_t hash_of(struct trace_bytes text)
{
    return text.size ? names_hash(text.data, text.size) : 0;
}

bool catalog_is_of_recording(const struct catalog_file *file, const char *name)
{
    return file->recording == hash_of(trace_text(name));
}

bool catalog_is_of_host(const struct catalog_file *file, const char *name)
{
    return file->host == hash_of(trace_text(name));
}

static void note_start(struct catalog_file *file, const struct trace_start *start)
{
    static const char saved[] = ".saved-";
    file->off_cpu = start->off_cpu;
    file->async = start->async;
    file->host = hash_of(start->host);
    file->boot_id = hash_of(start->boot);
    file->pid_namespace = start->pid_namespace;
    file->recording = hash_of(start->recording);
    file->subject = hash_of(start->target) ^ hash_of(start->event) << 1;
    file->rotated =
        start->file.size && !memmem(start->file.data, start->file.size, saved, strlen(saved));
}

static void note_clock(struct catalog_file *file, const struct trace_clock *clock)
{
    uint64_t utc_offset = clock->utc - clock->monotonic;
    file->utc_offset = file->utc_offset ? file->utc_offset : utc_offset;
    file->clock_steps |= clock_map_is_step(file->utc_offset, utc_offset);
}

/* Only a file whose footer cannot be sought is read to its end. */
static int examine(struct catalog_file *file, struct trace_reader *reader, struct error *error)
{
    struct trace_outline outline = {0};
    file->closed = trace_reader_skip_to(reader, 0, &outline);
    file->totals = outline.totals;
    file->was_read_whole = !file->closed;
    trace_reader_pass_samples(reader, 0, 0);
    struct trace_record record;
    int status = 0;
    while (!(file->closed && file->start && file->utc_offset) &&
           (status = trace_reader_next(reader, &record, error)) == 1) {
        file->start = file->start ? file->start : record.time;
        file->end = MAX(file->end, record.time);
        if (record.type == TRACE_START)
            note_start(file, &record.start);
        else if (record.type == TRACE_CLOCK)
            note_clock(file, &record.clock);
        else if (record.type == TRACE_TOTALS)
            file->totals = record.totals;
    }
    const struct trace_progress *progress = trace_reader_progress(reader);
    file->size = file->closed ? outline.size : progress->bytes;
    file->end = MAX(file->end, file->closed ? outline.last_time : 0);
    file->closed |= progress->ending == TRACE_CLOSED;
    if (status >= 0 && !file->start)
        return error_set(error, -EBADMSG, "%s is damaged or cut short before its first record",
                         file->path);
    return MIN(status, 0);
}

int catalog_open_file(struct trace_reader *reader, const char *path, struct error *error)
{
    struct stat about;
    /* A pipe cannot be read twice, and opening one could wait for ever. */
    if (strcmp(path, "-") == 0 || (stat(path, &about) == 0 && !S_ISREG(about.st_mode)))
        return error_set(error, -ESPIPE, "%s is not a regular file, so it can only be read alone",
                         path);
    int status = trace_reader_switch(reader, path, error);
    const char *ending = strrchr(path, '.');
    if (status != -ENOENT || !ending || strcmp(ending, FOLDER_UNFINISHED_ENDING) != 0)
        return status;
    AUTO_FREE char *final = strndup(path, (size_t)(ending - path));
    struct error cause;
    return final && catalog_open_file(reader, final, &cause) == 0 ? 0 : status;
}

/* Only -ENOMEM is an error; other faults are warned of. */
static int add_file(struct catalog *catalog, struct trace_reader *reader, const char *path,
                    struct catalog_file file)
{
    AUTO_FREE char *copy = file.path = strdup(path);
    if (!copy || array_reserve(&catalog->files, 1))
        return -ENOMEM;
    struct error cause;
    int status = catalog_open_file(reader, path, &cause);
    if (status == 0)
        status = examine(&file, reader, &cause);
    if (status == -ENOMEM)
        return status;
    /* An unfinished file has no record for its first moment. */
    if (status && !file.is_unfinished)
        catalog_give_up(catalog, &file, status, &cause);
    if (status)
        return 0;
    file.path = TAKE(copy);
    catalog->files.items[catalog->files.count++] = file;
    return 0;
}

static void pass_over(struct catalog *catalog, const struct folder_entry *entry)
{
    catalog_warn(catalog, "%s is left out, since %s; name it to read it", entry->path,
                 entry->reason);
}

/* Returns 1 if it is a trace that is to be read, or 0, or -ENOMEM. */
static int look_into(struct catalog *catalog, struct trace_reader *reader,
                     const struct folder_entry *entry)
{
    if (entry->kind == FOLDER_TRACE ||
        (entry->kind == FOLDER_UNFINISHED && catalog->options.with_unfinished))
        return 1;
    if (entry->kind == FOLDER_SKIPPED) {
        pass_over(catalog, entry);
        return 0;
    }
    struct error cause;
    int status = trace_reader_switch(reader, entry->path, &cause);
    if (status == -ENOMEM)
        return status;
    enum trace_content content = trace_reader_content(reader);
    if (content == TRACE_CONTENT_TRACE && entry->kind == FOLDER_UNKNOWN)
        return 1;
    if (content == TRACE_CONTENT_TRACE)
        pass_over(catalog, entry);
    else if (content == TRACE_CONTENT_UNKNOWN && entry->kind == FOLDER_UNKNOWN && status != -ENOENT)
        catalog_warn(catalog, "%s", cause.text);
    return 0;
}

static int add_folder(struct catalog *catalog, struct trace_reader *reader, const char *path,
                      struct error *error)
{
    CLEANUP(folder_deinit) struct folder folder = {0};
    int status = folder_list(&folder, path, error);
    if (status)
        return status;
    bool has_traces = false;
    array_for_each(entry, &folder.entries) {
        int found = look_into(catalog, reader, entry);
        struct catalog_file file = {.is_unfinished = entry->kind == FOLDER_UNFINISHED};
        if (found < 0 || (found && add_file(catalog, reader, entry->path, file)))
            return -ENOMEM;
        has_traces |= found;
    }
    return has_traces ? 0
                      : error_set(error, -ENOENT, "the directory %s has no finished trace", path);
}

/* Of equals, the longer comes first, and then one that is named. */
static int compare_files(const void *left, const void *right)
{
    const struct catalog_file *a = left;
    const struct catalog_file *b = right;
    if (a->start + a->shift != b->start + b->shift)
        return COMPARE(a->start + a->shift, b->start + b->shift);
    if (a->end + a->shift != b->end + b->shift)
        return COMPARE(b->end + b->shift, a->end + a->shift);
    return a->named != b->named ? COMPARE(b->named, a->named) : strcmp(a->path, b->path);
}

/*
 * Containers on one machine differ in their host names, and a clock can be stepped. But machines
 * that were restored from one image of memory share a boot's id, and differ in both.
 */
static bool is_same_boot(const struct catalog_file *a, const struct catalog_file *b)
{
    bool has_same_clocks = a->shift - b->shift + SAME_BOOT_NS < 2 * SAME_BOOT_NS;
    if (a->boot_id && b->boot_id)
        return a->boot_id == b->boot_id && (a->host == b->host || has_same_clocks);
    return a->host == b->host && has_same_clocks;
}

static bool has_same_pids(const struct catalog_file *a, const struct catalog_file *b)
{
    return a->clock == b->clock &&
           (a->pid_namespace == b->pid_namespace || !a->pid_namespace || !b->pid_namespace);
}

/* Sets each file's `boot`. `firsts` has room for all files. */
static void number_by_pids(struct catalog *catalog, struct catalog_file **firsts)
{
    array_for_each(file, &catalog->files) {
        while (file->boot < catalog->boots && !has_same_pids(firsts[file->boot], file))
            file->boot++;
        if (file->boot == catalog->boots)
            firsts[catalog->boots++] = file;
        if (!firsts[file->boot]->pid_namespace)
            firsts[file->boot]->pid_namespace = file->pid_namespace;
    }
}

/* Files of one boot get one shift, so that their seams stay exact. */
static int put_on_one_clock(struct catalog *catalog)
{
    uint64_t usual = 0;
    array_for_each(file, &catalog->files)
        usual = MAX(usual, file->utc_offset);
    array_for_each(file, &catalog->files)
        file->shift = file->utc_offset ? file->utc_offset : usual;
    array_sort(&catalog->files, compare_files);

    AUTO_FREE struct catalog_file **firsts = calloc(catalog->files.count, sizeof(*firsts));
    if (!firsts)
        return -ENOMEM;
    uint32_t clocks = 0;
    array_for_each(file, &catalog->files) {
        while (file->clock < clocks && !is_same_boot(firsts[file->clock], file))
            file->clock++;
        if (file->clock == clocks)
            firsts[clocks++] = file;
        file->shift = firsts[file->clock]->shift;
    }
    number_by_pids(catalog, firsts);
    array_sort(&catalog->files, compare_files);
    uint64_t base = catalog->files.items[0].shift;
    array_for_each(file, &catalog->files) {
        file->shift -= base;
        file->start += file->shift;
        file->end += file->shift;
    }
    return 0;
}

bool catalog_is_same_recording(const struct catalog_file *a, const struct catalog_file *b)
{
    /* One recording's rotated files never overlap, so such files are of two daemons. */
    return a->recording && a->recording == b->recording && !(a->rotated && b->rotated);
}

bool catalog_is_same_moment(uint64_t a, uint64_t b)
{
    return MAX(a, b) - MIN(a, b) < SAME_MOMENT_NS;
}

static bool is_copy(const struct catalog_file *a, const struct catalog_file *b)
{
    return a->boot == b->boot && a->start == b->start && a->end == b->end && a->size == b->size &&
           a->recording == b->recording && a->subject == b->subject &&
           memcmp(&a->totals, &b->totals, sizeof(a->totals)) == 0;
}

static void leave_out_if_copy(struct catalog *catalog, struct catalog_file *earlier,
                              struct catalog_file *later)
{
    if (earlier->left_out || later->left_out || !is_copy(earlier, later))
        return;
    later->left_out = true;
    catalog_warn(catalog, "%s is left out, since it is a copy of %s", later->path, earlier->path);
}

static void find_copies_and_overlaps(struct catalog *catalog)
{
    const struct catalog_file *end = catalog->files.items + catalog->files.count;
    array_for_each(file, &catalog->files)
        for (struct catalog_file *later = file + 1; later < end && later->start == file->start;
             later++)
            leave_out_if_copy(catalog, file, later);
    array_for_each(file, &catalog->files)
        for (struct catalog_file *later = file + 1; later < end && later->start < file->end;
             later++)
            if (catalog_overlaps(file, later))
                file->overlaps = later->overlaps = true;
}

int catalog_init(struct catalog *catalog, struct trace_paths paths, struct catalog_options options,
                 struct trace_reader *reader, struct error *error)
{
    *catalog = (struct catalog){.options = options};
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        int status = is_folder(path)
                         ? add_folder(catalog, reader, path, error)
                         : add_file(catalog, reader, path, (struct catalog_file){.named = true});
        if (status == -ENOMEM)
            return error_system(error, status, "list the traces");
        if (status && paths.count == 1)
            return status;
        if (status)
            catalog_give_up(catalog, &(struct catalog_file){.named = true}, status, error);
    }
    if (catalog->files.count == 0)
        return error_set(error, -ENOENT, "none of the traces can be read");
    if (put_on_one_clock(catalog))
        return error_system(error, -ENOMEM, "list the traces");
    find_copies_and_overlaps(catalog);
    return 0;
}
