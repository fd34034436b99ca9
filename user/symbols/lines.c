#include "symbols/lines.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/cleanup.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/text.h"
#include "os/clock.h"
#include "symbols/demangle.h"
#include "symbols/elf_symbols.h"
#include "symbols/lines_checksum.h"
#include "symbols/lines_dwarf.h"
#include "symbols/lines_search.h"

#define MAX_NAMED_IN_WARNING 3
/* Functions of a forged table may all share one long list of lines. */
#define MAX_EXTRA_BYTES (1024 * MIB)
/* Reproducible builds date their files 1970 or 1980. This is in 2001. */
#define EARLIEST_BUILD 1000000000

struct debug_module {
    char *path; /* as the first query had it; later ones may have it escaped */
    int fd;
    int shared_fd;
    struct dwarf_file dwarf;
    struct dwarf_file shared; /* what dwz moved out of it */
    bool has_symbols;
    struct symbol_table symbols;
    int extra_fd;
    struct elf_file extra_file;
    struct extra_table extra;            /* zeroed unless it has one that gives lines */
    ARRAY(struct extra_lines) functions; /* those that have been read from that, by address */
    enum lines_fault fault;
};

struct lines {
    struct lines_search search;
    struct map modules; /* by the hash of the build id, or else of the path */
    size_t extra_bytes; /* of all modules' `functions` */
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
        array_for_each(function, &module->functions)
            extra_lines_deinit(function);
        array_free(&module->functions);
        extra_table_deinit(&module->extra);
        elf_file_close(&module->extra_file);
        cleanup_close(&module->extra_fd);
        cleanup_close(&module->fd);
        cleanup_close(&module->shared_fd);
        free(module->path);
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
    struct lines_query query = {.path = buffer_text(&path), .build_id = buffer_text(&build_id)};
    struct lines_found found = lines_search(&lines->search, &query);
    cleanup_close(&found.extra_fd);
    module->shared_fd = found.fd;
    if (module->shared_fd < 0 || dwarf_file_open(&module->shared, module->shared_fd))
        return -ENOENT;
    dwarf_setalt(module->dwarf.dwarf, module->shared.dwarf);
    return 0;
}

static void note_missing(struct lines *lines, const struct lines_query *query,
                         enum lines_fault fault)
{
    const char *name = strrchr(query->path, '/');
    if (!name || lines->search.options.for_compiler || lines->search.options.is_quiet)
        return;
    bool other_build = fault == LINES_OTHER_BUILD;
    CLEANUP(buffer_deinit) struct buffer shown = {0};
    const char *text = other_build ? query->path : name + 1;
    text_put_escaped(&shown, text, strlen(text));
    if (other_build)
        log_warning("%s has another build id than the one recorded, and was not used; give that "
                    "build's folder with --debug-dir",
                    buffer_text(&shown));
    else if (lines->missing_count++ < MAX_NAMED_IN_WARNING)
        buffer_printf(&lines->missing, "%s%.80s%s", lines->missing.size ? ", " : "",
                      buffer_text(&shown),
                      fault == LINES_NO_BUILD_ID ? " (it has no build id)" : "");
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

static uint64_t key_of(const struct lines_query *query)
{
    const char *identity = *lines_identity(query) ? lines_identity(query) : query->path;
    return XXH3_64bits(identity, strlen(identity));
}

static void open_extra_table(const struct lines *lines, struct debug_module *module)
{
    if (module->extra_fd >= 0 && elf_file_open(&module->extra_file, module->extra_fd) == 0)
        extra_table_init_for_lines(&module->extra, lines->search.options.formats,
                                   &module->extra_file);
}

static enum lines_fault fault_of(const struct lines_query *query, const struct lines_found *found)
{
    if (!*lines_identity(query))
        return LINES_NO_BUILD_ID;
    if (found->saw_other_build)
        return LINES_OTHER_BUILD;
    return found->saw_this_build ? LINES_NO_DEBUG_INFO : LINES_FILE_GONE;
}

enum lines_fault lines_fault_of(const struct lines *lines, const struct lines_query *query)
{
    const struct debug_module *module = map_get_pointer(&lines->modules, key_of(query));
    return module ? module->fault : LINES_NO_FAULT;
}

static struct debug_module *module_of(struct lines *lines, const struct lines_query *query)
{
    uint64_t key = key_of(query);
    struct debug_module *module = map_get_pointer(&lines->modules, key);
    if (module)
        return module;
    module = calloc(1, sizeof(*module));
    if (!module || map_put_pointer(&lines->modules, key, module)) {
        free(module);
        return NULL;
    }
    struct lines_found found = lines_search(&lines->search, query);
    *module = (struct debug_module){.fd = found.fd, .shared_fd = -1, .extra_fd = found.extra_fd};
    module->path = strdup(query->path);
    if (found.content != LINES_DWARF || dwarf_file_open(&module->dwarf, module->fd) ||
        open_shared(lines, module))
        dwarf_file_close(&module->dwarf);
    open_extra_table(lines, module);
    if (!module->extra.format && !module->dwarf.dwarf) {
        module->fault = fault_of(query, &found);
        note_missing(lines, query, module->fault);
    }
    return module;
}

/* The symbol comes first, since that is the name which the recorder would have given. */
static void put_real_name(const struct lines *lines, struct debug_module *module,
                          const struct lines_query *query, const struct dwarf_scope *scope,
                          struct buffer *out)
{
    if (!module->has_symbols)
        elf_symbols_load(&module->symbols,
                         &(struct elf_origin){.fd = module->fd,
                                              .root = -1,
                                              .path = "",
                                              .formats = lines->search.options.formats});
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
        bool is_inlined = scope != lines->scopes.outermost_first.items;
        if (is_inlined && lines->search.options.for_compiler)
            buffer_put_text(&name, "[inlined]");
        else if (is_inlined)
            demangle_put(scope->name && *scope->name ? scope->name : "[unnamed]", &name);
        else if (query->wants_name)
            put_real_name(lines, module, query, scope, &name);
        buffer_printf(&lines->text, "%s%c", buffer_text(&name), 0);
        put_file(scope, &lines->text);
        buffer_put(&lines->text, "", 1);
    }
}

/* Other compilers that write DWARF for Linux are front ends of LLVM, under many names. */
static enum source_origin origin_of(const struct lines *lines)
{
    const struct dwarf_scopes *scopes = &lines->scopes;
    const char *producer = scopes->producer;
    if (scopes->lacks_split_part)
        return SOURCE_SPLIT_DWARF;
    if (!producer)
        return SOURCE_NONE;
    bool is_other = strncmp(producer, "GNU ", 4) == 0 ||
                    extra_is_producer(lines->search.options.formats, producer);
    return is_other ? SOURCE_OTHER_DWARF : SOURCE_LLVM_DWARF;
}

static int find_in_dwarf(struct lines *lines, struct debug_module *module,
                         const struct lines_query *query)
{
    if (dwarf_file_find(&module->dwarf, query->address, &lines->scopes))
        return -ENOMEM;
    spell_scopes(lines, module, query);
    struct cursor text = cursor_over(lines->text.data, lines->text.size);
    array_for_each(scope, &lines->scopes.outermost_first) {
        struct source_frame frame = {.name = cursor_string(&text),
                                     .symbol = scope->name ? scope->name : "",
                                     .line = scope->line,
                                     .start_line = scope->start_line,
                                     .discriminator = scope->discriminator,
                                     .entry = lines->scopes.entry,
                                     .origin = origin_of(lines)};
        frame.file = cursor_string(&text);
        if (lines->text.failed || array_push(&lines->frames, frame))
            return -ENOMEM;
    }
    return 0;
}

/* Sets `result` to the lines of the function at an address, or else to NULL. */
static int find_function(struct lines *lines, struct debug_module *module, uint64_t address,
                         const struct extra_lines **result)
{
    size_t rank = array_rank(&module->functions, address);
    const struct extra_lines *known = rank ? &module->functions.items[rank - 1] : NULL;
    *result = known && address - known->start < known->size ? known : NULL;
    if (*result || !module->extra.format || lines->extra_bytes > MAX_EXTRA_BYTES)
        return 0;
    CLEANUP(extra_lines_deinit) struct extra_lines read = {0};
    if (module->extra.format->read_lines(&module->extra, module->extra_fd, address, &read) ||
        array_reserve(&module->functions, 1))
        return -ENOMEM;
    if (address - read.start >= read.size)
        return 0;
    struct extra_lines *place = &module->functions.items[rank];
    memmove(place + 1, place, (module->functions.count++ - rank) * sizeof(*place));
    *place = read;
    read = (struct extra_lines){0};
    lines->extra_bytes += extra_lines_bytes(place);
    *result = place;
    return 0;
}

/* Even the real function gets its name from the table: in ELF symbols, Go's linker alters some. */
static int find_in_extra_table(struct lines *lines, struct debug_module *module, uint64_t address)
{
    const struct extra_lines *function;
    int status = find_function(lines, module, address, &function);
    if (!function)
        return status;
    struct extra_scope scopes[EXTRA_MAX_SCOPES];
    for (size_t i = extra_lines_find(function, address, scopes); i-- > 0;) {
        struct source_frame frame = {.name = scopes[i].name,
                                     .symbol = scopes[i].name,
                                     .file = scopes[i].file,
                                     .line = scopes[i].line,
                                     .start_line = scopes[i].start_line,
                                     .origin = SOURCE_EXTRA_TABLE,
                                     .is_wrapper = scopes[i].is_wrapper,
                                     .format = module->extra.format};
        if (array_push(&lines->frames, frame))
            return -ENOMEM;
    }
    return 0;
}

int lines_find(struct lines *lines, const struct lines_query *query,
               const struct source_frame **frames)
{
    struct debug_module *module = module_of(lines, query);
    lines->frames.count = 0;
    if (!module || find_in_extra_table(lines, module, query->address))
        return -ENOMEM;
    if (lines->frames.count == 0 && module->fd >= 0 && find_in_dwarf(lines, module, query))
        return -ENOMEM;
    *frames = lines->frames.items;
    return (int)lines->frames.count;
}

int lines_list_runs(struct lines *lines, const struct lines_query *query, struct lines_runs *runs)
{
    struct debug_module *module = module_of(lines, query);
    return module ? dwarf_file_list_runs(&module->dwarf, query->address, runs) : -ENOMEM;
}

static void find_checksum(struct dwarf_file *file, uint64_t address, const char *path,
                          struct lines_source *source)
{
    Dwarf_Die unit;
    Dwarf_Files *files;
    size_t count;
    Dwarf_Attribute attribute;
    if (!dwarf_file_find_unit(file, address, &unit) || dwarf_getsrcfiles(&unit, &files, &count))
        return;
    struct dwarf_scope scope = {
        .folder = dwarf_formstring(dwarf_attr(&unit, DW_AT_comp_dir, &attribute))};
    CLEANUP(buffer_deinit) struct buffer listed = {0};
    for (size_t i = 0; i < count; i++) {
        scope.file = dwarf_filesrc(files, i, NULL, NULL);
        listed.size = 0;
        put_file(&scope, &listed);
        if (strcmp(buffer_text(&listed), path) == 0) {
            source->has_checksum = lines_checksum_find(file, &unit, i, source->checksum);
            return;
        }
    }
}

void lines_describe_source(struct lines *lines, const struct lines_query *query, const char *path,
                           struct lines_source *source)
{
    *source = (struct lines_source){0};
    struct debug_module *module = module_of(lines, query);
    struct stat status;
    int fd = !module ? -1 : module->fd >= 0 ? module->fd : module->extra_fd;
    if (fd < 0 || fstat(fd, &status))
        return;
    if (status.st_mtime > EARLIEST_BUILD)
        source->built_at = clock_nanoseconds(status.st_mtim);
    find_checksum(&module->dwarf, query->address, path, source);
}

int lines_fetch_source(struct lines *lines, const struct lines_query *query, const char *path)
{
    return lines_search_source(&lines->search, query->build_id, path);
}

int lines_open_code(struct lines *lines, const struct lines_query *query)
{
    const struct debug_module *module = module_of(lines, query);
    if (!module || !module->path)
        return -ENOMEM;
    struct lines_query raw = *query;
    raw.path = module->path;
    return lines_search_code(&lines->search, &raw);
}
