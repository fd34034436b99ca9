#include "symbols/lines_search.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/text.h"
#include "elf/image.h"
#include "os/file.h"
#include "os/library.h"

#define SYSTEM_FOLDER "/usr/lib/debug"

/*
 * The client is loaded only when it is wanted: with libcurl, it would slow every command's start.
 */
#define CLIENT_LIBRARY "libdebuginfod.so.1"
#define CLIENT_FUNCTION(search, name) ((__typeof__(name) *)dlsym((search)->library, #name))

/* The seed of a key of `scanned`. */
enum scanned_kind {
    SCANNED_PLAIN,
    SCANNED_WITH_TABLE,
    SCANNED_WITH_CODE,
};

struct hunt {
    bool wants_code; /* and nothing else */
    extra_format_list *formats;
    const char *path;
    const char *name;     /* the last part of the path */
    const char *build_id; /* or its extra id, if it has no other */
    bool has_extra_table; /* by the trace */
    bool is_listed;       /* the id is of the kind that .build-id folders and servers go by */
    struct buffer link;   /* the name that the file gives for its debug file */
    struct buffer candidate;
    struct lines_found found;
};

void lines_search_deinit(struct lines_search *search)
{
    map_for_each(entry, &search->scanned)
        free(entry->pointer);
    map_deinit(&search->scanned);
    if (search->client)
        CLIENT_FUNCTION(search, debuginfod_end)(search->client);
}

static enum lines_content content_of(const struct elf_file *file)
{
    GElf_Shdr header;
    if (elf_find_section(file, ".debug_info", &header) ||
        elf_find_section(file, ".zdebug_info", &header) ||
        elf_find_section(file, ".debug_str", &header))
        return LINES_DWARF;
    return elf_find_section(file, ".symtab", &header) ? LINES_SYMBOLS : LINES_NOTHING;
}

static bool has_code(const struct elf_file *file)
{
    GElf_Shdr header;
    return elf_find_section(file, ".text", &header);
}

static void put_build_id(extra_format_list *formats, const struct elf_file *file,
                         struct buffer *out)
{
    struct elf_build_id id;
    elf_read_build_id(file, &id);
    text_put_hex(out, id.bytes, id.size);
    CLEANUP(elf_notes_deinit) struct elf_notes notes = {0};
    if (id.size || elf_notes_init(&notes, file))
        return;
    struct cursor extra_id = extra_find_id(formats, &notes);
    buffer_put(out, extra_id.at, cursor_left(&extra_id));
}

const char *lines_identity(const struct lines_query *query)
{
    return *query->build_id || !query->extra_id ? query->build_id : query->extra_id;
}

static void keep_link(struct hunt *hunt, const struct elf_file *file)
{
    CLEANUP(elf_data_deinit) struct elf_data section = {0};
    elf_read_section(file, ".gnu_debuglink", &section);
    struct cursor in = cursor_over(section.bytes, section.size);
    const char *link = cursor_string(&in);
    if (!hunt->link.size && !strchr(link, '/'))
        buffer_put_text(&hunt->link, link);
}

/* Takes over the descriptor, which may be an error. Returns whether it is of another build. */
static bool consider(struct hunt *hunt, int descriptor)
{
    AUTO_CLOSE int fd = descriptor;
    CLEANUP(elf_file_close) struct elf_file file = {0};
    if (fd < 0 || elf_file_open(&file, fd))
        return false;
    CLEANUP(buffer_deinit) struct buffer id = {0};
    put_build_id(hunt->formats, &file, &id);
    keep_link(hunt, &file);
    if (strcmp(buffer_text(&id), hunt->build_id) != 0)
        return true;
    hunt->found.saw_this_build = true;
    if (hunt->wants_code) {
        if (has_code(&file))
            hunt->found.fd = TAKE_FD(fd);
        return false;
    }
    if (hunt->found.extra_fd < 0 && extra_format_of(hunt->formats, &file))
        hunt->found.extra_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    enum lines_content content = content_of(&file);
    if (content > hunt->found.content) {
        cleanup_close(&hunt->found.fd);
        hunt->found.fd = TAKE_FD(fd);
        hunt->found.content = content;
    }
    return false;
}

static bool lacks_extra_table(const struct hunt *hunt)
{
    return hunt->has_extra_table && hunt->found.extra_fd < 0;
}

static bool is_done(const struct hunt *hunt)
{
    if (hunt->wants_code)
        return hunt->found.fd >= 0;
    return hunt->found.content == LINES_DWARF && !lacks_extra_table(hunt);
}

#define TRY(hunt, ...)                                                              \
    do {                                                                            \
        (hunt)->candidate.size = 0;                                                 \
        buffer_printf(&(hunt)->candidate, __VA_ARGS__);                             \
        if (!is_done(hunt))                                                         \
            consider(hunt, file_open_regular(-1, buffer_text(&(hunt)->candidate))); \
    } while (0)

/* Where the file's own folder would be, if `root` were the root. */
static void try_beside(struct hunt *hunt, const char *root)
{
    static const char *const places[] = {"", ".debug/"};
    int folder = (int)(hunt->name - hunt->path);
    for (size_t i = 0; folder && i < COUNT_OF(places); i++) {
        TRY(hunt, "%s%.*s%s%s.debug", root, folder, hunt->path, places[i], hunt->name);
        if (hunt->link.size)
            TRY(hunt, "%s%.*s%s%s", root, folder, hunt->path, places[i], buffer_text(&hunt->link));
    }
}

static void try_folder(struct hunt *hunt, const char *folder)
{
    if (hunt->is_listed)
        TRY(hunt, "%s/.build-id/%.2s/%s.debug", folder, hunt->build_id, hunt->build_id + 2);
    try_beside(hunt, folder);
}

static void keep_scanned(struct lines_search *search, uint64_t key, const char *path)
{
    char *earlier = map_get_pointer(&search->scanned, key);
    char *copy = strdup(path);
    free(copy && map_put_pointer(&search->scanned, key, copy) == 0 ? earlier : copy);
}

static void scan_file(struct lines_search *search, const char *path)
{
    AUTO_CLOSE int fd = file_open_regular(-1, path);
    CLEANUP(elf_file_close) struct elf_file file = {0};
    if (fd < 0 || elf_file_open(&file, fd))
        return;
    CLEANUP(buffer_deinit) struct buffer id = {0};
    put_build_id(search->options.formats, &file, &id);
    bool has_table = extra_format_of(search->options.formats, &file) != NULL;
    if (has_code(&file))
        keep_scanned(search, XXH3_64bits_withSeed(id.data, id.size, SCANNED_WITH_CODE), path);
    uint64_t key =
        XXH3_64bits_withSeed(id.data, id.size, has_table ? SCANNED_WITH_TABLE : SCANNED_PLAIN);
    enum lines_content least = has_table ? LINES_NOTHING : LINES_SYMBOLS;
    if (content_of(&file) >= (map_get(&search->scanned, key) ? LINES_DWARF : least))
        keep_scanned(search, key, path);
}

/* The user's folders may hold files under any name. Links to folders are not followed. */
static void scan_folders(struct lines_search *search)
{
    search->has_scanned = true;
    for (size_t i = 0; i < search->options.folder_count; i++) {
        char *roots[] = {(char *)search->options.folders[i], NULL};
        FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
        if (!walk)
            continue;
        for (const FTSENT *entry; (entry = fts_read(walk));)
            if (entry->fts_info == FTS_F || entry->fts_info == FTS_SL)
                scan_file(search, entry->fts_path);
        fts_close(walk);
    }
}

static void try_scanned(struct lines_search *search, struct hunt *hunt)
{
    if (!search->has_scanned)
        scan_folders(search);
    for (enum scanned_kind kind = 0; kind <= SCANNED_WITH_CODE; kind++) {
        uint64_t key = XXH3_64bits_withSeed(hunt->build_id, strlen(hunt->build_id), kind);
        const char *path = map_get_pointer(&search->scanned, key);
        if (path)
            TRY(hunt, "%s", path);
    }
}

static void begin_client(struct lines_search *search)
{
    const char *urls = getenv(DEBUGINFOD_URLS_ENV_VAR);
    if (urls && *urls && !search->has_tried_client) {
        search->has_tried_client = true;
        search->library = library_open(CLIENT_LIBRARY);
        search->client = search->library ? CLIENT_FUNCTION(search, debuginfod_begin)() : NULL;
        if (!search->client)
            log_warning("DEBUGINFOD_URLS is set, but " CLIENT_LIBRARY " cannot be loaded; %s",
                        library_remedy("install libdebuginfod1"));
    }
}

static void try_server(struct lines_search *search, struct hunt *hunt)
{
    begin_client(search);
    const unsigned char *id = (const unsigned char *)hunt->build_id;
    if (search->client && !hunt->wants_code && hunt->found.content != LINES_DWARF)
        consider(hunt,
                 CLIENT_FUNCTION(search, debuginfod_find_debuginfo)(search->client, id, 0, NULL));
    if (search->client && (hunt->wants_code || lacks_extra_table(hunt)))
        consider(hunt,
                 CLIENT_FUNCTION(search, debuginfod_find_executable)(search->client, id, 0, NULL));
}

static struct lines_found find(struct lines_search *search, const struct lines_query *query,
                               bool wants_code)
{
    const char *path = query->path;
    const char *build_id = lines_identity(query);
    const char *slash = strrchr(path, '/');
    struct hunt hunt = {.wants_code = wants_code,
                        .formats = search->options.formats,
                        .path = path,
                        .name = slash ? slash + 1 : path,
                        .build_id = build_id,
                        .has_extra_table = query->extra_id && *query->extra_id,
                        .is_listed = *query->build_id,
                        .found = {.fd = -1, .extra_fd = -1}};
    /* Without a build id, nothing could show that a file is the one that ran. */
    if (strlen(build_id) < 4 || strlen(build_id) > 2 * ELF_MAX_BUILD_ID)
        return hunt.found;
    hunt.found.saw_other_build = slash && consider(&hunt, elf_image_open_path(path));
    try_beside(&hunt, "");
    for (size_t i = 0; i < search->options.folder_count; i++)
        try_folder(&hunt, search->options.folders[i]);
    try_folder(&hunt, SYSTEM_FOLDER);
    if (!is_done(&hunt))
        try_scanned(search, &hunt);
    if (!is_done(&hunt) && hunt.is_listed)
        try_server(search, &hunt);
    buffer_deinit(&hunt.link);
    buffer_deinit(&hunt.candidate);
    return hunt.found;
}

struct lines_found lines_search(struct lines_search *search, const struct lines_query *query)
{
    return find(search, query, false);
}

int lines_search_code(struct lines_search *search, const struct lines_query *query)
{
    struct lines_found found = find(search, query, true);
    if (found.fd >= 0)
        return found.fd;
    return found.saw_other_build ? -ESTALE : -ENOENT;
}

int lines_search_source(struct lines_search *search, const char *build_id, const char *path)
{
    if (!*build_id || *path != '/')
        return -ENOENT;
    begin_client(search);
    if (!search->client)
        return -ENOENT;
    return CLIENT_FUNCTION(search, debuginfod_find_source)(
        search->client, (const unsigned char *)build_id, 0, path, NULL);
}
