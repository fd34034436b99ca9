/* Node.js, which writes a perf map or a jitdump if it was started with the flags for that. */
#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "runtimes/jit/perf_map.h"
#include "runtimes/runtime.h"

#define MAP_FLAG "--perf-basic-prof"
#define FRAMES_FLAG "--interpreted-frames-native-stack"

static void load_flags(const struct process_handle *process, struct buffer *flags)
{
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    process_handle_load(process, "cmdline", flags);
    buffer_put_text(flags, process_handle_variable(process, "NODE_OPTIONS", &storage));
    for (size_t i = 0; i < flags->size; i++)
        flags->data[i] = flags->data[i] == '_' ? '-' : flags->data[i] ? flags->data[i] : ' ';
}

static int check(const struct process_handle *process, struct runtime_file file,
                 struct error *problem)
{
    (void)file;
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    load_flags(process, &storage);
    const char *flags = buffer_text(&storage);
    if (strstr(flags, MAP_FLAG) || strstr(flags, "--perf-prof"))
        return strstr(flags, FRAMES_FLAG)
                   ? 0
                   : error_set(
                         problem, -ENOTSUP,
                         "Node.js names only its compiled functions; start it with " FRAMES_FLAG);
    /* Setting process.title overwrites the command line. */
    AUTO_CLOSE int map = perf_map_open(process);
    return map >= 0 ? 0
                    : error_set(problem, -ENOTSUP,
                                "Node.js does not name its functions; start it with " MAP_FLAG
                                "-only-functions " FRAMES_FLAG ", or put those in NODE_OPTIONS");
}

static bool is_mark(const struct code_entry *entry, size_t at)
{
    return at < entry->length && entry->name[at] && strchr("~^+*'", entry->name[at]);
}

/* `JS:*work` and `JS:~work` are one function, before and after it was optimized. */
static void add_plain_name(void *context, const struct code_entry *entry)
{
    static const char *const prefixes[] = {
        "JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"};
    const struct code_sink *names = context;
    struct code_entry plain = *entry;
    plain.nests = false;
    char name[CODE_MAX_NAME];
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        size_t skip = strlen(prefixes[i]);
        if (entry->length <= skip || memcmp(entry->name, prefixes[i], skip) != 0)
            continue;
        /* An `o` before the mark is for code that is entered in the middle of a loop. */
        skip += entry->name[skip] == 'o' && is_mark(entry, skip + 1);
        while (is_mark(entry, skip))
            skip++;
        bool anonymous = skip < entry->length && entry->name[skip] == ' ';
        snprintf(name, sizeof(name), "%s%.*s", anonymous ? "{anonymous}" : "",
                 (int)(entry->length - skip), entry->name + skip);
        plain.name = name;
        plain.length = strlen(name);
    }
    names->add(names->context, &plain);
}

static void move_name(void *context, uint64_t from, const struct code_entry *entry)
{
    const struct code_sink *names = context;
    names->move(names->context, from, entry);
}

static int refresh(struct name_fetch *fetch, struct error *problem)
{
    if (!fetch->state && !jitdump_is_path(fetch->file.module->path))
        check(fetch->process, (struct runtime_file){0}, problem);
    struct code_sink names = fetch->names;
    fetch->names = (struct code_sink){.context = &names, .add = add_plain_name, .move = move_name};
    /* V8 writes and flushes each line of its map before the code can run. */
    int status = perf_files_refresh(fetch, false, problem);
    fetch->names = names;
    return status;
}

static const struct name_source names = {.refresh = refresh,
                                         .close = perf_files_close,
                                         .interval = PERF_FILES_INTERVAL_NS,
                                         .wary_interval = PERF_FILES_WARY_INTERVAL_NS};

const struct runtime node_runtime = {.name = "Node.js",
                                     .export = "node_module_register",
                                     .check = check,
                                     .language = "v8js",
                                     .stepping = STEP_BY_FRAME_POINTER,
                                     .names = &names,
                                     .jitdump_names = &names};
