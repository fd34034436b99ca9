#include "analysis/catalog.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <sys/stat.h>

#include "analysis/names.h"
#include "base/cleanup.h"
#include "base/text.h"

#define MAX_WARNINGS 10
/* NTP steers both clocks alike, so within a boot only a step or a suspend parts them. */
#define SAME_BOOT_NS NS_PER_SECOND

void catalog_deinit(struct catalog *catalog)
{
    array_for_each(file, &catalog->files)
        free(file->path);
    array_free(&catalog->files);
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
    if (code == -ENOENT && !file->named) {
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

static void note_start(struct catalog_file *file, const struct trace_start *start)
{
    static const char saved[] = ".saved-";
    file->off_cpu = start->off_cpu;
    file->async = start->async;
    file->host = hash_of(start->host);
    file->recording = hash_of(start->recording);
    file->subject = hash_of(start->target) ^ hash_of(start->event) << 1;
    file->rotated =
        start->file.size && !memmem(start->file.data, start->file.size, saved, strlen(saved));
}

/* Only a file with no footer is read to its end. */
static int examine(struct catalog_file *file, struct trace_reader *reader, struct error *error)
{
    struct trace_outline outline = {0};
    file->closed = trace_reader_skip_to(reader, 0, &outline);
    file->totals = outline.totals;
    struct trace_record record;
    int status = 0;
    while (!(file->closed && file->start && file->utc_offset) &&
           (status = trace_reader_next(reader, &record, error)) == 1) {
        file->start = file->start ? file->start : record.time;
        file->end = MAX(file->end, record.time);
        if (record.type == TRACE_START)
            note_start(file, &record.start);
        else if (record.type == TRACE_CLOCK && !file->utc_offset)
            file->utc_offset = record.clock.utc - record.clock.monotonic;
    }
    file->end = MAX(file->end, file->closed ? outline.last_time : 0);
    if (status >= 0 && !file->start)
        return error_set(error, -EBADMSG, "%s is damaged or cut short before its first record",
                         file->path);
    return MIN(status, 0);
}

static int add_file(struct catalog *catalog, struct trace_reader *reader, const char *path,
                    bool named)
{
    AUTO_FREE char *copy = strdup(path);
    if (!copy || array_reserve(&catalog->files, 1))
        return -ENOMEM;
    struct catalog_file file = {.path = copy, .named = named};
    struct error cause;
    struct stat about;
    /* A pipe cannot be read twice, and opening one could wait for ever. */
    bool streams = strcmp(path, "-") == 0 || (stat(path, &about) == 0 && !S_ISREG(about.st_mode));
    if (streams && !named)
        return 0;
    int status = streams ? error_set(&cause, -ESPIPE,
                                     "%s is not a regular file, so it can only be read alone", path)
                         : trace_reader_switch(reader, path, &cause);
    status = status ? status : examine(&file, reader, &cause);
    if (status == 0) {
        file.path = TAKE(copy);
        catalog->files.items[catalog->files.count++] = file;
    } else if (status != -ENOMEM) {
        catalog_give_up(catalog, &file, status, &cause);
    }
    return status == -ENOMEM ? status : 0;
}

static int is_finished_trace(const struct dirent *entry)
{
    return fnmatch("*.trace", entry->d_name, FNM_PERIOD) == 0;
}

static int add_folder(struct catalog *catalog, struct trace_reader *reader, const char *folder,
                      struct error *error)
{
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_finished_trace, alphasort);
    if (count < 0)
        return error_set(error, -errno, "cannot list %s: %m", folder);
    if (count == 0)
        return error_set(error, -ENOENT, "the directory %s has no finished trace, named *.trace",
                         folder);
    CLEANUP(buffer_deinit) struct buffer path = {0};
    int status = 0;
    for (int i = 0; i < count; i++) {
        path.size = 0;
        buffer_printf(&path, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/",
                      entries[i]->d_name);
        const char *text = buffer_text(&path);
        status = status || path.failed ? -ENOMEM : add_file(catalog, reader, text, false);
        free(entries[i]);
    }
    return status;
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

static bool is_same_boot(const struct catalog_file *a, const struct catalog_file *b)
{
    return a->host == b->host && a->shift - b->shift + SAME_BOOT_NS < 2 * SAME_BOOT_NS;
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
    array_for_each(file, &catalog->files) {
        while (file->boot < catalog->boots && !is_same_boot(firsts[file->boot], file))
            file->boot++;
        if (file->boot == catalog->boots)
            firsts[catalog->boots++] = file;
        file->shift = firsts[file->boot]->shift;
    }
    array_sort(&catalog->files, compare_files);
    uint64_t base = catalog->files.items[0].shift;
    array_for_each(file, &catalog->files) {
        file->shift -= base;
        file->start += file->shift;
        file->end += file->shift;
    }
    return 0;
}

/* `later` starts no earlier. Rotated files never share a sample, though their rundowns overlap. */
static bool shares_samples(const struct catalog_file *earlier, const struct catalog_file *later)
{
    if (earlier->left_out || later->left_out || earlier->boot != later->boot)
        return false;
    if (earlier->recording && earlier->recording == later->recording)
        return !earlier->rotated || !later->rotated || earlier->start == later->start;
    return earlier->subject == later->subject;
}

static bool is_copy(const struct catalog_file *earlier, const struct catalog_file *later)
{
    return earlier->start == later->start && earlier->end == later->end &&
           earlier->recording == later->recording &&
           memcmp(&earlier->totals, &later->totals, sizeof(later->totals)) == 0;
}

/* Whether `file` is what a flight recorder saved of the recording that wrote `other`. */
static bool is_saved_from(const struct catalog_file *file, const struct catalog_file *other)
{
    return !file->named && !file->rotated && file->recording &&
           file->recording == other->recording &&
           (other->rotated || (other->start <= file->start && file->end <= other->end));
}

static void leave_out_if_spare(struct catalog *catalog, struct catalog_file *earlier,
                               struct catalog_file *later)
{
    bool later_goes = is_copy(earlier, later) || is_saved_from(later, earlier);
    if (!later_goes && !is_saved_from(earlier, later))
        return;
    struct catalog_file *spare = later_goes ? later : earlier;
    spare->left_out = true;
    catalog_warn(catalog, "%s is left out, since it repeats samples of %s", spare->path,
                 (later_goes ? earlier : later)->path);
}

static void warn_of_overlap(struct catalog *catalog, struct catalog_file *earlier,
                            struct catalog_file *later)
{
    uint64_t length = MIN(earlier->end, later->end) - later->start;
    if (length)
        catalog_warn(catalog, "%s and %s both cover %.3f s of one target, which counts twice",
                     earlier->path, later->path, (double)length / NS_PER_SECOND);
}

static void for_each_overlap(struct catalog *catalog,
                             void (*visit)(struct catalog *catalog, struct catalog_file *earlier,
                                           struct catalog_file *later))
{
    const struct catalog_file *end = catalog->files.items + catalog->files.count;
    array_for_each(file, &catalog->files)
        for (struct catalog_file *later = file + 1; later < end && later->start <= file->end;
             later++)
            if (shares_samples(file, later))
                visit(catalog, file, later);
}

int catalog_init(struct catalog *catalog, struct trace_paths paths, struct trace_reader *reader,
                 struct error *error)
{
    *catalog = (struct catalog){0};
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        int status = is_folder(path) ? add_folder(catalog, reader, path, error)
                                     : add_file(catalog, reader, path, true);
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
    for_each_overlap(catalog, leave_out_if_spare);
    for_each_overlap(catalog, warn_of_overlap);
    return 0;
}
