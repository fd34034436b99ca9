/* Node.js, which writes a perf map or a jitdump if it was started with the flags for that. */
#include <errno.h>
#include <string.h>

#include "base/cleanup.h"
#include "runtimes/kind.h"
#include "runtimes/perf_map.h"

#define MAP_FLAG "--perf-basic-prof"
#define FRAMES_FLAG "--interpreted-frames-native-stack"

static void load_flags(const struct subject *subject, struct buffer *flags)
{
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    subject_load(subject, "cmdline", flags);
    buffer_put_text(flags, subject_variable(subject, "NODE_OPTIONS", &storage));
    for (size_t i = 0; i < flags->size; i++)
        flags->data[i] = flags->data[i] == '_' ? '-' : flags->data[i] ? flags->data[i] : ' ';
}

static int check(const struct subject *subject, struct library library, struct error *problem)
{
    (void)library;
    CLEANUP(buffer_deinit) struct buffer storage = {0};
    load_flags(subject, &storage);
    const char *flags = buffer_text(&storage);
    if (strstr(flags, MAP_FLAG) || strstr(flags, "--perf-prof"))
        return strstr(flags, FRAMES_FLAG)
                   ? 0
                   : error_set(
                         problem, -ENOTSUP,
                         "Node.js names only its compiled functions; start it with " FRAMES_FLAG);
    /* Setting process.title overwrites the command line. */
    AUTO_CLOSE int map = perf_map_open(subject);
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

static int refresh(struct inquiry *inquiry, struct error *problem)
{
    if (!inquiry->state && !jitdump_is_path(inquiry->module->path))
        check(inquiry->subject, (struct library){0}, problem);
    struct code_sink names = inquiry->names;
    inquiry->names =
        (struct code_sink){.context = &names, .add = add_plain_name, .move = move_name};
    /* V8 writes and flushes each line of its map before the code can run. */
    int status = perf_files_refresh(inquiry, false, problem);
    inquiry->names = names;
    return status;
}

static const struct name_source names = {.refresh = refresh,
                                         .close = perf_files_close,
                                         .interval = PERF_FILES_INTERVAL_NS,
                                         .wary_interval = PERF_FILES_WARY_INTERVAL_NS};

const struct runtime_kind node_runtime = {.name = "Node.js",
                                          .export = "node_module_register",
                                          .check = check,
                                          .language = "v8js",
                                          .names = &names,
                                          .jitdump_names = &names};
