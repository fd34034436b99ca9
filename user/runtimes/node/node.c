/*
 * Node.js's table. Its functions are read from V8's heap. A perf map or a jitdump, which it writes
 * only with flags, names what is left: WebAssembly, and all code of a V8 that cannot be read.
 */
#include <string.h>

#include "abi/runtimes/node/walk.h"
#include "runtimes/host_walker.h"
#include "runtimes/jit/perf_map.h"
#include "runtimes/node/baseline.h"
#include "runtimes/node/code.h"
#include "runtimes/node/layout.h"

DEFINE_WALKER(node, NODE_MAX_TURNS)

static void configure(struct runtime_file file, struct rs_runtimes *known)
{
    known->node = node_layout(file);
}

static int read_thread(void **state, struct runtime_file file, struct thread_reading *reading)
{
    if (!runtime_file_is_usable(file))
        return 0;
    struct rs_node layout = node_layout(file);
    return node_walk_thread(state, &layout, reading);
}

/* Whether a native frame may run JavaScript. */
static bool is_loop(struct runtime_instance *instance, const struct code_address *frames,
                    size_t count)
{
    (void)count;
    const struct runtime_finding *finding = instance->file.finding;
    if (!frames->module || frames->module->kind == MODULE_GENERATED)
        return frames->module != NULL;
    return frames->address >= finding->loop_start && frames->address < finding->loop_end &&
           module_is_same_file(frames->module, instance->file.module);
}

static bool is_mark(const struct code_entry *entry, size_t at)
{
    return at < entry->length && entry->name[at] && strchr("~^+*'", entry->name[at]);
}

/* The script follows the name, after a space. A getter's or a setter's name has one too. */
static size_t length_of_name(const char *text, size_t length)
{
    size_t from = length > 4 && (text[0] == 'g' || text[0] == 's') && !memcmp(text + 1, "et ", 3) &&
                          memchr(text + 4, ' ', length - 4)
                      ? 4
                      : 0;
    const char *space = memchr(text + from, ' ', length - from);
    return space ? (size_t)(space - text) : length;
}

/* `JS:*work a.js:1:9` and `JS:~work a.js:1:9` are `work`, before and after it was optimized. */
static void add_plain_name(void *context, const struct code_entry *entry)
{
    static const char *const prefixes[] = {
        "JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"};
    const struct code_sink *names = context;
    struct code_entry plain = *entry;
    plain.nests = false;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        size_t skip = strlen(prefixes[i]);
        if (entry->length <= skip || memcmp(entry->name, prefixes[i], skip) != 0)
            continue;
        /* An `o` before the mark is for code that is entered in the middle of a loop. */
        skip += entry->name[skip] == 'o' && is_mark(entry, skip + 1);
        while (is_mark(entry, skip))
            skip++;
        plain.name = entry->name + skip;
        plain.length = length_of_name(plain.name, entry->length - skip);
        if (plain.length == 0) {
            plain.name = NODE_ANONYMOUS;
            plain.length = strlen(NODE_ANONYMOUS);
        }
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

const struct runtime node_runtime = {
    .name = "Node.js",
    .libraries = {NODE_LANGUAGE,
                  .paths = LIBRARY_MARKS("node:", "/node_modules/", "/share/nodejs/")},
    .export = "node_module_register",
    .facts_size = sizeof(struct rs_node),
    .detect = node_detect,
    .state_size = sizeof(struct node_state),
    .detach = node_drop_tables,
    .stepping = STEP_BY_FRAME_POINTER,
    .awaits_frame = node_awaits_frame,
    .frame_kind = RS_FRAME_node,
    .configure = configure,
    .take_note = node_take_note,
    .name_frame = node_name_frame,
    .is_loop = is_loop,
    .language = NODE_LANGUAGE,
    .names = &names,
    .jitdump_names = &names,
    .read_thread = read_thread,
    .close_reader = host_walker_close,
};
