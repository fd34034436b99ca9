#include "export/trace_name.h"

#include <errno.h>
#include <string.h>

#include "export/export.h"

/* A list of what is wrong rather than of what is right, since run.2 or db.example are fine. */
static const char *const foreign_endings[] = {
    /* Pictures and documents */
    ".svg", ".svgz", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf", ".ps", ".dot", ".xhtml",
    /* Text */
    ".txt", ".text", ".log", ".md", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xml", ".yaml",
    ".yml",
    /* Other tools' profiles */
    ".pb", ".proto", ".speedscope", ".cpuprofile", ".jfr", ".nettrace", ".callgrind", ".etl",
    /* Archives */
    ".gz", ".tgz", ".zst", ".xz", ".bz2", ".lz4", ".zip", ".tar"};

#define FIRST_ENDING(write, name, binary, for_stores, first, ...) ", " first

int trace_name_check(const char *path, struct error *error)
{
    if (export_format_of_file(path, error))
        return error_set(error, -EINVAL,
                         "the daemon writes traces; make %s from one with `ringside export`", path);
    const char *ending = strrchr(path, '.');
    for (size_t i = 0; ending && i < COUNT_OF(foreign_endings); i++)
        if (strcasecmp(ending, foreign_endings[i]) == 0)
            return error_set(error, -EINVAL,
                             "cannot write %s, since Ringside has no %s format; it has "
                             ".trace" EACH_FORMAT(FIRST_ENDING),
                             path, ending);
    return 0;
}
