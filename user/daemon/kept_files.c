#include "daemon/kept_files.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "analysis/clock_survey.h"
#include "base/cleanup.h"
#include "base/clock_text.h"
#include "output/upkeep.h"
#include "trace/splice.h"

/* Two copies of its path, and its entry in the catalog, whose array may be half empty. */
#define BYTES_FOR_A_FILE (2 * (128 + sizeof(struct catalog_file)))

struct ownership {
    const char *recording;
    struct utsname system;
    uint64_t here_since; /* the start of this host's first file */
};

/* A host that wrote before this one was its predecessor, as a pod is that was replaced. */
static bool is_anothers(const struct catalog_file *file, const void *context)
{
    const struct ownership *ours = context;
    return !catalog_is_of_recording(file, ours->recording) || file->left_out ||
           (!catalog_is_of_host(file, ours->system.nodename) && file->end > ours->here_since);
}

static int list_catalog(struct kept_files *files, struct trace_paths paths)
{
    struct error unused;
    if (trace_reader_create(NULL, &files->reader))
        return -ENOMEM;
    int status =
        catalog_init(&files->catalog, paths, (struct catalog_options){0}, files->reader, &unused);
    if (status)
        return status == -ENOMEM ? status : 0;
    struct ownership ours = {.recording = files->options.recording, .here_since = UINT64_MAX};
    uname(&ours.system);
    array_for_each(file, &files->catalog.files)
        if (catalog_is_of_host(file, ours.system.nodename))
            ours.here_since = MIN(ours.here_since, file->start);
    catalog_remove(&files->catalog, is_anothers, &ours);
    return clock_survey_catalog(&files->clocks, &files->catalog, files->reader);
}

static int list(struct kept_files *files)
{
    const struct kept_files_options *options = &files->options;
    if (!options->rotates) {
        struct stat about;
        bool is_file = stat(options->output, &about) == 0 && S_ISREG(about.st_mode);
        return is_file ? list_catalog(files, TRACE_PATH(options->output)) : 0;
    }
    CLEANUP(upkeep_paths_deinit) struct upkeep_paths paths = {0};
    int status = upkeep_list_paths(options->output, options->recording,
                                   options->memory / BYTES_FOR_A_FILE, &paths);
    if (status)
        return status == -ENOENT ? 0 : status;
    return list_catalog(
        files, (struct trace_paths){(const char *const *)paths.list.items, paths.list.count, NULL});
}

int kept_files_init(struct kept_files *files, const struct kept_files_options *options,
                    struct error *error)
{
    *files = (struct kept_files){.options = *options};
    int status = list(files);
    if (status == -E2BIG)
        return error_set(error, status,
                         "too-many: the files in %s are more than the daemon's --memory can list; "
                         "read them with `ringside report`",
                         options->output);
    if (status)
        return error_set(error, status, "cannot list %s: %s", options->output, strerror(-status));
    return 0;
}

void kept_files_deinit(struct kept_files *files)
{
    clock_map_deinit(&files->clocks);
    catalog_deinit(&files->catalog);
    trace_reader_close(TAKE(files->reader));
}

static bool is_outside(const struct catalog_file *file, const void *context)
{
    const struct kept_files *files = context;
    return file->end < files->from || file->start >= files->to;
}

int kept_files_choose(struct kept_files *files, const struct wanted_range *range,
                      struct error *error)
{
    struct summary_range found;
    int status = wanted_range_resolve(range, &files->clocks, &found, error);
    if (status)
        return status;
    uint64_t origin = files->clocks.spans.items[0].start;
    files->from = origin + found.from;
    files->to = found.to ? origin + found.to : UINT64_MAX;
    catalog_remove(&files->catalog, is_outside, files);
    const struct catalog_file *all = files->catalog.files.items;
    for (size_t i = 1; i < files->catalog.files.count; i++) {
        bool is_same_boot = all[i].boot == all[0].boot;
        if (is_same_boot && all[i].start >= all[i - 1].end)
            continue;
        CLEANUP(buffer_deinit) struct buffer time = {0};
        clock_text_put_utc(&time, clock_map_utc(&files->clocks, all[i].start), 3);
        return error_set(error, RANGE_IS_UNCLEAR,
                         "the files from %s on are of another %s, and a trace is of one; ask for "
                         "each part, or read the folder with `ringside report`",
                         buffer_text(&time), is_same_boot ? "daemon" : "boot or PID namespace");
    }
    return 0;
}

static int splice_files(struct kept_files *files, struct splice *splice)
{
    array_for_each(file, &files->catalog.files) {
        struct error unused;
        int status = catalog_open_file(files->reader, file->path, &unused);
        if (status == 0)
            status = splice_add(splice, files->reader);
        /* What retention has taken meanwhile shows as a pause. */
        if (status && status != -ENOENT)
            return status;
    }
    return splice_finish(splice, "saved");
}

int kept_files_write(struct kept_files *files, struct storage *storage)
{
    const struct catalog_file *first = files->catalog.files.items;
    if (files->catalog.files.count == 0)
        return -ENODATA;
    struct splice_options options = {.output = storage_write,
                                     .context = storage,
                                     .from = MAX(files->from, first->start) - first->shift,
                                     .to = files->to == UINT64_MAX ? 0 : files->to - first->shift,
                                     .file_name = "",
                                     .memory = files->options.memory};
    struct splice *splice;
    int status = splice_create(&options, &splice);
    if (status)
        return status;
    status = splice_files(files, splice);
    splice_destroy(splice);
    return status;
}
