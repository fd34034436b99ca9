#include "symbols/lines.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <limits.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/text.h"
#include "symbols/demangle.h"
#include "symbols/elf_symbols.h"
#include "symbols/lines_dwarf.h"
#include "symbols/lines_search.h"

#define MAX_NAMED_IN_WARNING 3

struct debug_module {
    int fd;
    int shared_fd;
    struct dwarf_file dwarf;
    struct dwarf_file shared; /* what dwz moved out of it */
    bool has_symbols;
    struct symbol_table symbols;
};

struct lines {
    struct lines_search search;
    struct map modules; /* by the hash of the build id, or else of the path */
    size_t missing_count;
    struct buffer missing; /* the first few names */
    struct dwarf_scopes scopes;
    struct buffer text;
    ARRAY(struct source_frame) frames;
};

int lines_create(const struct lines_options *options, struct lines **result)
{
    *result = calloc(1, sizeof(**result));
    if (!*result)
        return -ENOMEM;
    (*result)->search.options = *options;
    return 0;
}

void lines_destroy(struct lines *lines)
{
    if (!lines)
        return;
    map_for_each(entry, &lines->modules) {
        struct debug_module *module = entry->pointer;
        dwarf_file_close(&module->dwarf);
        dwarf_file_close(&module->shared);
        symbol_table_deinit(&module->symbols);
        cleanup_close(&module->fd);
        cleanup_close(&module->shared_fd);
        free(module);
    }
    map_deinit(&lines->modules);
    lines_search_deinit(&lines->search);
    buffer_deinit(&lines->missing);
    buffer_deinit(&lines->text);
    array_free(&lines->scopes.outermost_first);
    array_free(&lines->frames);
    free(lines);
}

/* Appends the folder of an open file, with its slash. */
static void put_folder_of(int fd, struct buffer *out)
{
    char link[32];
    char path[PATH_MAX];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    ssize_t size = readlink(link, path, sizeof(path));
    const char *slash = size > 0 ? memrchr(path, '/', (size_t)size) : NULL;
    if (slash)
        buffer_put(out, path, (size_t)(slash + 1 - path));
}

/* libdw would look for the shared file by itself, but would not check its build id. */
static int open_shared(struct lines *lines, struct debug_module *module)
{
    const char *name;
    const void *id;
    ssize_t size = dwelf_dwarf_gnu_debugaltlink(module->dwarf.dwarf, &name, &id);
    if (size <= 0)
        return size ? -EBADMSG : 0;
    CLEANUP(buffer_deinit) struct buffer path = {0};
    CLEANUP(buffer_deinit) struct buffer build_id = {0};
    if (name[0] != '/')
        put_folder_of(module->fd, &path);
    buffer_put_text(&path, name);
    text_put_hex(&build_id, id, (size_t)size);
    module->shared_fd = lines_search(&lines->search, buffer_text(&path), buffer_text(&build_id)).fd;
    if (module->shared_fd < 0 || dwarf_file_open(&module->shared, module->shared_fd))
        return -ENOENT;
    dwarf_setalt(module->dwarf.dwarf, module->shared.dwarf);
    return 0;
}

static void note_missing(struct lines *lines, const struct lines_query *query, bool other_build)
{
    const char *name = strrchr(query->path, '/');
    if (!name)
        return;
    CLEANUP(buffer_deinit) struct buffer shown = {0};
    const char *text = other_build ? query->path : name + 1;
    text_put_escaped(&shown, text, strlen(text));
    if (other_build)
        log_warning("%s has another build id than the one recorded, and was not used; give that "
                    "build's folder with --debug-dir",
                    buffer_text(&shown));
    else if (lines->missing_count++ < MAX_NAMED_IN_WARNING)
        buffer_printf(&lines->missing, "%s%.80s%s", lines->missing.size ? ", " : "",
                      buffer_text(&shown), *query->build_id ? "" : " (it has no build id)");
}

void lines_warn_of_missing(const struct lines *lines)
{
    char others[48] = "";
    if (lines->missing_count > MAX_NAMED_IN_WARNING)
        snprintf(others, sizeof(others), " and %zu more",
                 lines->missing_count - MAX_NAMED_IN_WARNING);
    if (lines->missing.size)
        log_warning("no debug info for %.*s%s; build with -g, give --debug-dir, or set "
                    "DEBUGINFOD_URLS",
                    (int)lines->missing.size, (const char *)lines->missing.data, others);
}

static struct debug_module *module_of(struct lines *lines, const struct lines_query *query)
{
    const char *identity = *query->build_id ? query->build_id : query->path;
    uint64_t key = XXH3_64bits(identity, strlen(identity));
    struct debug_module *module = map_get_pointer(&lines->modules, key);
    if (module)
        return module;
    module = calloc(1, sizeof(*module));
    if (!module || map_put_pointer(&lines->modules, key, module)) {
        free(module);
        return NULL;
    }
    struct lines_found found = lines_search(&lines->search, query->path, query->build_id);
    *module = (struct debug_module){.fd = found.fd, .shared_fd = -1};
    if (found.content != LINES_DWARF || dwarf_file_open(&module->dwarf, module->fd) ||
        open_shared(lines, module)) {
        dwarf_file_close(&module->dwarf);
        note_missing(lines, query, found.saw_other_build);
    }
    return module;
}

/* The symbol comes first, since that is the name which the recorder would have given. */
static void put_real_name(struct debug_module *module, const struct lines_query *query,
                          const struct dwarf_scope *scope, struct buffer *out)
{
    if (!module->has_symbols)
        elf_symbols_load(&module->symbols,
                         &(struct elf_origin){.fd = module->fd, .root = -1, .path = ""});
    module->has_symbols = true;
    const struct symbol *symbol = symbol_table_find(&module->symbols, query->address);
    if (symbol)
        symbol_put_name(&module->symbols, symbol, out);
    else if (scope->name)
        demangle_put(scope->name, out);
}

static void put_file(const struct dwarf_scope *scope, struct buffer *out)
{
    if (scope->file && scope->file[0] != '/' && scope->folder && scope->folder[0] == '/')
        buffer_printf(out, "%s/", scope->folder);
    buffer_put_text(out, scope->file ? scope->file : "");
}

/* Leaves each scope's name and file in lines->text, one after the other. */
static void spell_scopes(struct lines *lines, struct debug_module *module,
                         const struct lines_query *query)
{
    lines->text.size = 0;
    array_for_each(scope, &lines->scopes.outermost_first) {
        CLEANUP(buffer_deinit) struct buffer name = {0};
        if (scope != lines->scopes.outermost_first.items)
            demangle_put(scope->name && *scope->name ? scope->name : "[unnamed]", &name);
        else if (query->wants_name)
            put_real_name(module, query, scope, &name);
        buffer_printf(&lines->text, "%s%c", buffer_text(&name), 0);
        put_file(scope, &lines->text);
        buffer_put(&lines->text, "", 1);
    }
}

int lines_find(struct lines *lines, const struct lines_query *query,
               const struct source_frame **frames)
{
    struct debug_module *module = module_of(lines, query);
    if (!module || module->fd < 0)
        return module ? 0 : -ENOMEM;
    if (dwarf_file_find(&module->dwarf, query->address, &lines->scopes))
        return -ENOMEM;
    spell_scopes(lines, module, query);
    struct cursor text = cursor_over(lines->text.data, lines->text.size);
    lines->frames.count = 0;
    array_for_each(scope, &lines->scopes.outermost_first) {
        struct source_frame frame = {.name = cursor_string(&text), .line = scope->line};
        frame.file = cursor_string(&text);
        if (lines->text.failed || array_push(&lines->frames, frame))
            return -ENOMEM;
    }
    *frames = lines->frames.items;
    return (int)lines->frames.count;
}
