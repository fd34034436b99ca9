#include "analysis/folder.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"

#define PACKED "?(.gz|.zst|.zstd|.xz|.bz2|.lz4|.lz|.lzo|.lzma|.Z|.br|.zip|.7z)"

void folder_deinit(struct folder *folder)
{
    array_for_each(entry, &folder->entries)
        free(entry->path);
    array_free(&folder->entries);
}

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_PERIOD | FNM_EXTMATCH) == 0;
}

static bool is_named_as_trace(const char *name)
{
    return matches("*.trace", name) || matches("*.trace" PACKED, name);
}

static bool has_traces(const char *path)
{
    AUTO_CLOSEDIR DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (is_named_as_trace(entry->d_name))
            return true;
    return false;
}

static const char *reason_to_set_aside(const char *name)
{
    if (name[0] == '.')
        return "it is hidden";
    if (matches("*.part" PACKED, name))
        return "it is not finished";
    return matches("*.old" PACKED, name) ? "it was replaced by a later recording" : NULL;
}

/* Returns false if there is nothing to say of the entry. */
static bool classify(struct folder_entry *entry, const struct dirent *listed)
{
    const char *name = listed->d_name;
    bool is_trace = is_named_as_trace(name);
    /* A file that is being written may have been renamed since it was listed. */
    struct stat status = {.st_mode = S_IFREG};
    if (listed->d_type != DT_REG && stat(entry->path, &status)) {
        entry->kind = FOLDER_TRACE;
        return is_trace;
    }
    if (S_ISREG(status.st_mode)) {
        entry->reason = is_trace ? NULL : reason_to_set_aside(name);
        entry->kind = is_trace ? FOLDER_TRACE : entry->reason ? FOLDER_ASIDE : FOLDER_UNKNOWN;
        if (matches("*.trace" FOLDER_UNFINISHED_ENDING, name))
            entry->kind = FOLDER_UNFINISHED;
        return true;
    }
    entry->kind = FOLDER_SKIPPED;
    if (!S_ISDIR(status.st_mode)) {
        entry->reason = "it is not a regular file";
        return is_trace;
    }
    entry->reason = "it is a folder";
    return is_trace || (name[0] != '.' && has_traces(entry->path));
}

static int add_entry(struct folder *folder, const char *path, const struct dirent *listed)
{
    struct folder_entry entry = {0};
    const char *slash = path[strlen(path) - 1] == '/' ? "" : "/";
    if (array_reserve(&folder->entries, 1) ||
        asprintf(&entry.path, "%s%s%s", path, slash, listed->d_name) < 0)
        return -ENOMEM;
    if (classify(&entry, listed))
        folder->entries.items[folder->entries.count++] = entry;
    else
        free(entry.path);
    return 0;
}

int folder_list(struct folder *folder, const char *path, struct error *error)
{
    AUTO_FREE struct dirent **names = NULL;
    int count = scandir(path, &names, NULL, alphasort);
    if (count < 0)
        return error_set(error, -errno, "cannot list %s: %m", path);
    bool failed = false;
    for (int i = 0; i < count; i++) {
        failed |= add_entry(folder, path, names[i]) != 0;
        free(names[i]);
    }
    return failed ? error_system(error, -ENOMEM, "list the traces") : 0;
}
