#include "symbols/source_text.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "symbols/source_file.h"

/* libiberty has it, but does not install its header. */
void *md5_buffer(const char *bytes, size_t size, void *digest);

struct hunt {
    const struct source_text_options *options;
    const struct source_query *query;
    struct lines_source built;
    struct source_text *best;
    bool is_at_own_path; /* of the file that is being tried */
    bool out_of_memory;
};

void source_text_deinit(struct source_text *text)
{
    buffer_deinit(&text->found_at);
    buffer_deinit(&text->bytes);
    array_free(&text->starts);
    *text = (struct source_text){0};
}

static void put_unescaped(struct buffer *out, const char *text)
{
    for (const char *at = text; *at; at++) {
        char byte = *at;
        if (at[0] == '\\' && at[1] == 'x' && isxdigit((uint8_t)at[2]) && isxdigit((uint8_t)at[3])) {
            byte = (char)strtol((char[]){at[2], at[3], '\0'}, NULL, 16);
            at += 3;
        }
        buffer_put(out, &byte, 1);
    }
}

/* Appends "/PART" for each part of the path that is left when `.` and `..` are worked out. */
static void put_parts(struct buffer *out, const char *path)
{
    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == 2 && strncmp(path, "..", 2) == 0) {
            const uint8_t *slash = out->size ? memrchr(out->data, '/', out->size) : NULL;
            out->size = slash ? (size_t)(slash - out->data) : 0;
        } else if (length > 1 || (length == 1 && *path != '.')) {
            buffer_printf(out, "/%.*s", (int)length, path);
        }
    }
}

static bool has_checksum(const struct source_text *text, const uint8_t *checksum)
{
    uint32_t digest[LINES_CHECKSUM_SIZE / sizeof(uint32_t)];
    md5_buffer((const char *)text->bytes.data, text->bytes.size, digest);
    return memcmp(digest, checksum, sizeof(digest)) == 0;
}

static enum source_doubt doubt_of(const struct hunt *hunt, const struct source_text *text,
                                  uint64_t modified_at)
{
    if (hunt->built.has_checksum)
        return has_checksum(text, hunt->built.checksum) ? SOURCE_NO_DOUBT : SOURCE_OTHER_CHECKSUM;
    if (hunt->query->line > source_text_count(text))
        return SOURCE_TOO_SHORT;
    if (hunt->is_at_own_path && hunt->options->in_container && !hunt->query->code)
        return SOURCE_OUTSIDE_CONTAINER;
    if (hunt->built.built_at && modified_at > hunt->built.built_at)
        return SOURCE_NEWER_THAN_BUILD;
    if (hunt->options->recorded_at && modified_at > hunt->options->recorded_at)
        return SOURCE_NEWER_THAN_RECORDING;
    return SOURCE_NO_DOUBT;
}

/* A name that a runtime made up, such as `<lambda>` or `Class.<init>`, is in no file. */
static bool may_define(const struct source_text *text, const char *function)
{
    const char *name = function ? function + strlen(function) : "";
    while (function && name > function && (isalnum((uint8_t)name[-1]) || name[-1] == '_'))
        name--;
    return !*name || isdigit((uint8_t)*name) || strncmp(name, "__ANON", 6) == 0 ||
           memmem(text->bytes.data, text->bytes.size, name, strlen(name));
}

static bool is_done(const struct hunt *hunt)
{
    return hunt->best->fault == SOURCE_FOUND && hunt->best->doubt == SOURCE_NO_DOUBT;
}

/* Times only hint, so they do not put a file behind one that has less of the path. */
static bool is_better(const struct source_text *text, const struct source_text *best, bool by_name)
{
    if (text->fault || best->fault)
        return best->fault == SOURCE_MISSING || text->fault == SOURCE_FOUND;
    return text->doubt < best->doubt && (!by_name || best->doubt >= SOURCE_OUTSIDE_CONTAINER);
}

/* `by_name` says that the file has no more in common with the path than its last part. */
static void consider(struct hunt *hunt, struct source_text *text, uint64_t modified_at,
                     bool by_name)
{
    if (text->fault == SOURCE_FOUND) {
        hunt->out_of_memory |= source_file_split(text, hunt->query->path) != 0;
        text->doubt = doubt_of(hunt, text, modified_at);
        if (by_name &&
            (text->doubt == SOURCE_TOO_SHORT || !may_define(text, hunt->query->function)))
            return;
    }
    if (!is_better(text, hunt->best, by_name && !hunt->built.has_checksum))
        return;
    struct source_text worse = *hunt->best;
    *hunt->best = *text;
    *text = worse;
}

static void try_path(struct hunt *hunt, const char *folder, const char *path, bool by_name)
{
    char whole[PATH_MAX];
    if (is_done(hunt) || snprintf(whole, sizeof(whole), "%s%s", folder, path) >= PATH_MAX)
        return;
    CLEANUP(source_text_deinit) struct source_text text = {0};
    uint64_t modified_at = 0;
    text.fault = source_file_load(&text, hunt->options, whole, &modified_at);
    consider(hunt, &text, modified_at, by_name);
}

static void try_folders(struct hunt *hunt, const char *end)
{
    for (size_t i = 0; i < hunt->options->folder_count; i++)
        try_path(hunt, hunt->options->folders[i], end, !strchr(end + 1, '/'));
}

static void try_server(struct hunt *hunt, const char *path)
{
    if (is_done(hunt) || !hunt->options->lines || !hunt->query->code)
        return;
    AUTO_CLOSE int fd = lines_fetch_source(hunt->options->lines, hunt->query->code, path);
    if (fd < 0)
        return;
    CLEANUP(source_text_deinit) struct source_text text = {0};
    text.fault = source_file_read(&text, fd);
    buffer_put_text(&text.found_at, "debuginfod");
    consider(hunt, &text, 0, false);
}

int source_text_load(struct source_text *text, const struct source_text_options *options,
                     const struct source_query *query)
{
    CLEANUP(buffer_deinit) struct buffer raw = {0};
    CLEANUP(buffer_deinit) struct buffer parts = {0};
    text->fault = SOURCE_MISSING;
    if (strlen(query->path) >= PATH_MAX)
        return -ENOENT;
    put_unescaped(&raw, query->path);
    const char *path = buffer_text(&raw);
    put_parts(&parts, path);
    if (parts.size == 0)
        return raw.failed || parts.failed ? -ENOMEM : -ENOENT;

    struct hunt hunt = {.options = options, .query = query, .best = text};
    if (options->lines && query->code)
        lines_describe_source(options->lines, query->code, path, &hunt.built);
    const char *end = buffer_text(&parts);
    try_folders(&hunt, end);
    hunt.is_at_own_path = true;
    try_path(&hunt, "", path, !strchr(end + 1, '/') && *path != '/');
    hunt.is_at_own_path = false;
    while ((end = strchr(end + 1, '/')))
        try_folders(&hunt, end);
    try_server(&hunt, path);
    if (hunt.out_of_memory || text->found_at.failed)
        return -ENOMEM;
    return text->fault ? -ENOENT : 0;
}

const char *source_text_explain(const struct source_text *text)
{
    static const char *const faults[] = {
        [SOURCE_MISSING] = "was not found; give the folder that has it with --source-dir",
        [SOURCE_UNREADABLE] = "cannot be read; check its permissions, or give --source-dir",
        [SOURCE_NOT_SOURCE] = "is not a source file, by its name or its kind",
        [SOURCE_BINARY] = "is not text: it has zero bytes, as UTF-16 does",
        [SOURCE_TOO_LARGE] = "is larger than 32 MiB",
        [SOURCE_WITHHELD] = "may be private; to include it, give its folder with --source-dir",
    };
    static const char *const doubts[] = {
        [SOURCE_NO_DOUBT] = NULL,
        [SOURCE_NEWER_THAN_RECORDING] = "is newer than the recording, so it may not be what ran",
        [SOURCE_NEWER_THAN_BUILD] = "is newer than the build, so it may not be what ran",
        [SOURCE_OUTSIDE_CONTAINER] = "may not be what ran in a container; give --source-dir",
        [SOURCE_TOO_SHORT] = "is not what ran: it has too few lines",
        [SOURCE_OTHER_CHECKSUM] = "is not what was compiled: its checksum differs",
    };
    return text->fault ? faults[text->fault] : doubts[text->doubt];
}
