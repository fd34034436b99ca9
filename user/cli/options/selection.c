#include "cli/options/selection.h"

#include <math.h>
#include <sys/stat.h>

#include "cli/commands/watchdog.h"
#include "cli/options/filter_options.h"
#include "cli/options/pids.h"
#include "cli/options/range_options.h"
#include "os/file.h"

enum {
    OPTION_MEASURE = 0x200,
    OPTION_LINES,
    OPTION_DEBUG_DIR,
    OPTION_WAITS,
    OPTION_NO_LIMITS,
};

static const struct argp_option options[] = {
    {"measure", OPTION_MEASURE, "MEASURE", 0,
     "What to add up: cpu (default), or another event that was sampled; or, after `record "
     "--off-cpu` or `--async`, off-cpu or wall",
     0},
    {"waits", OPTION_WAITS, "WHOSE", 0,
     "Whose waits off-cpu and wall have: all (default), threads or tasks", 0},
    {"pid", 'p', "PID[,PID...]", 0, "Only these processes; may be repeated", 0},
    {"event", 'e', "EVENT", 0, "Where several events were sampled: this one, and not the default",
     0},
    {"lines", OPTION_LINES, NULL, 0,
     "Add source lines, inlined functions and stripped names, from debug info with the recorded "
     "build id: beside the file, under /usr/lib/debug, or from DEBUGINFOD_URLS",
     0},
    {"debug-dir", OPTION_DEBUG_DIR, "DIR", 0,
     "Look for debug info under this folder too; implies --lines, and may be repeated", 0},
    {0},
};

static enum stream_waits find_waits(const char *name)
{
    static const char *const names[] = {[STREAM_ALL_WAITS] = "all",
                                        [STREAM_THREADS_WAITS] = "threads",
                                        [STREAM_TASKS_WAITS] = "tasks"};
    for (enum stream_waits waits = 0; waits < COUNT_OF(names); waits++)
        if (strcmp(name, names[waits]) == 0)
            return waits;
    cli_usage_error("--waits takes all, threads or tasks, not '%s'", name);
}

static void refuse_if(bool conflicts, const char *option, const char *reason)
{
    if (conflicts)
        cli_usage_error("%s is given twice, with different values; %s", option, reason);
}

static void add_folder(struct selection *selection, const char *folder)
{
    struct stat status;
    if (stat(folder, &status))
        cli_usage_error("cannot use --debug-dir %s: %m", folder);
    if (selection->lines.folder_count == SELECTION_MAX_FOLDERS)
        cli_usage_error("give --debug-dir at most %d times", SELECTION_MAX_FOLDERS);
    selection->folders[selection->lines.folder_count++] = folder;
}

void selection_add_source_folder(struct selection *selection, const char *folder)
{
    struct stat status;
    if (stat(folder, &status))
        cli_usage_error("cannot use --source-dir %s: %m", folder);
    if (!S_ISDIR(status.st_mode))
        cli_usage_error("--source-dir takes a folder, and %s is not one", folder);
    if (selection->source_folder_count == SELECTION_MAX_FOLDERS)
        cli_usage_error("give --source-dir at most %d times", SELECTION_MAX_FOLDERS);
    selection->source_folders[selection->source_folder_count++] = folder;
}

void selection_want_lines(struct selection *selection)
{
    selection->lines.folders = selection->folders;
    selection->filter.lines = &selection->lines;
    /* Each module keeps its debug file open. */
    file_raise_limit();
}

static void set_measure(struct profile_filter *filter, const char *name)
{
    if (!measure_is_name(name))
        cli_usage_error("--measure " MEASURE_CHOICES ", not '%s'", name);
    refuse_if(filter->measure && strcmp(filter->measure, name) != 0, "--measure",
              "choose one, such as wall for both running and waiting");
    filter->measure = name;
}

static void add_waits(struct selection *selection, enum stream_waits waits)
{
    bool adds_others = selection->has_waits && selection->filter.waits != waits;
    selection->filter.waits = adds_others ? STREAM_ALL_WAITS : waits;
    selection->has_waits = true;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    static struct pid_list pids;
    struct selection *selection = state->input;
    struct profile_filter *filter = &selection->filter;
    switch (key) {
    case ARGP_KEY_INIT:
        pids.pids.count = 0;
        state->child_inputs[0] = filter;
        state->child_inputs[1] = &filter->range;
        return 0;
    case 'p':
        for (; argument; argument = filter_next_id(state))
            cli_add_pids(&pids, "--pid", argument);
        filter->pids = pids;
        return 0;
    case OPTION_MEASURE:
        set_measure(filter, argument);
        return 0;
    case OPTION_WAITS:
        add_waits(selection, find_waits(argument));
        return 0;
    case 'e':
        refuse_if(filter->event && strcmp(filter->event, argument) != 0, "--event",
                  "samples of different events cannot be added");
        filter->event = filter_parse_name("--event", argument);
        return 0;
    case OPTION_DEBUG_DIR:
        add_folder(selection, argument);
        selection_want_lines(selection);
        return 0;
    case OPTION_LINES:
        selection_want_lines(selection);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

const struct argp selection_filter_parser = {
    .options = options,
    .parser = parse_option,
    .children =
        (const struct argp_child[]){{.argp = &filter_parser}, {.argp = &range_parser}, {0}}};

static error_t parse_limits(int key, char *argument __attribute__((unused)),
                            struct argp_state *state)
{
    if (key != OPTION_NO_LIMITS)
        return ARGP_ERR_UNKNOWN;
    *(bool *)state->input = true;
    return 0;
}

const struct argp selection_limits_parser = {
    .options = (const struct argp_option[]){{"no-limits", OPTION_NO_LIMITS, NULL, 0,
                                             "Read a trace however far it expands", 0},
                                            {0}},
    .parser = parse_limits};

struct read_limits *selection_begin_limits(bool are_lifted, int exit_status)
{
    static struct read_limits limits;
    if (are_lifted)
        return NULL;
    limits = (struct read_limits){0};
    watchdog_start(&limits, exit_status);
    return &limits;
}

static error_t parse_file(int key, char *argument, struct argp_state *state)
{
    static const char *const usual[] = {DEFAULT_TRACE};
    static ARRAY(const char *) named;
    static bool no_limits;
    struct trace_paths *paths = state->input;
    if (key == ARGP_KEY_INIT) {
        state->child_inputs[0] = &no_limits;
        named.count = 0;
    }
    if (key == ARGP_KEY_ARG || key == 'i')
        return -array_push(&named, argument);
    if (key != ARGP_KEY_END)
        return ARGP_ERR_UNKNOWN;
    *paths = named.count ? (struct trace_paths){named.items, named.count, NULL}
                         : (struct trace_paths){usual, 1, NULL};
    paths->limits = selection_begin_limits(no_limits, EXIT_FAILED);
    for (size_t i = 0; i < paths->count; i++)
        if (paths->count > 1 && strcmp(paths->items[i], "-") == 0)
            cli_usage_error("standard input cannot be read together with other traces");
    return 0;
}

const struct argp selection_file_parser = {
    .options =
        (const struct argp_option[]){
            {"input", 'i', "FILE", 0, "A trace to read, as perf names it", 0}, {0}},
    .parser = parse_file,
    .args_doc = "[FILE...]",
    .children = (const struct argp_child[]){{.argp = &selection_limits_parser}, {0}}};

int selection_fail(struct trace_paths paths, struct error *error)
{
    read_limits_explain(paths.limits, error);
    return cli_fail(error);
}

int selection_fail_with(struct trace_paths paths, int status, struct error *error)
{
    int exit_status = selection_fail(paths, error);
    return status == CHOICE_NO_SUCH_MEASURE ? EXIT_USAGE : exit_status;
}

static error_t parse_both(int key, char *argument __attribute__((unused)), struct argp_state *state)
{
    struct selection *selection = state->input;
    if (key != ARGP_KEY_INIT)
        return ARGP_ERR_UNKNOWN;
    state->child_inputs[0] = selection;
    state->child_inputs[1] = &selection->paths;
    return 0;
}

static const struct argp_child children[] = {
    {.argp = &selection_filter_parser}, {.argp = &selection_file_parser}, {0}};
const struct argp selection_parser = {.parser = parse_both, .children = children};

void selection_allow_skipping(struct selection *selection)
{
    /* Only the trace can say whether a measure that is not a standard one has waits. */
    const char *name = selection->filter.measure;
    bool has_no_waits = !name || strcmp(name, TRACE_DEFAULT_MEASURE) == 0;
    selection->filter.skip = has_no_waits ? SERIES_SKIP_OUTSIDE : SERIES_SKIP_BEFORE;
}

size_t selection_parse_limit(const char *text)
{
    uint64_t limit = cli_count("--limit", text, 0, UINT32_MAX);
    return limit ? limit : SIZE_MAX;
}

double selection_parse_percent(const char *option, const char *text)
{
    char *end;
    double percent = strtod(text, &end);
    if (end == text || end[*end == '%'] || !isfinite(percent) || percent < 0)
        cli_usage_error("%s takes a percentage such as 5 or 0.5, not '%s'", option, text);
    return percent;
}

int selection_load(const struct selection *selection, struct profile *profile)
{
    struct error error;
    if (profile_load(profile, selection->paths, &selection->filter, &error))
        return selection_fail(selection->paths, &error);
    if (profile->with_wakeups && !profile->summary.off_cpu) {
        error_format(&error,
                     "the trace has no waits, which --by waker needs; record with --off-cpu");
        return cli_fail(&error);
    }
    if (profile->measure_status)
        return selection_fail_with(selection->paths, profile->measure_status,
                                   &profile->measure_error);
    if (profile->with_tasks && !profile->summary.async) {
        error_format(&error, "the trace has no tasks, which --tasks needs; record with --async");
        return cli_fail(&error);
    }
    profile_warn_of_omissions(profile);
    if (profile->measure.total == 0 && !profile->tasks.kinds.count &&
        profile->summary.progress.ending != TRACE_DAMAGED)
        log_warning("%s", profile_explain_empty(profile, &profile->measure));
    return EXIT_DONE;
}

int selection_finish(const struct summary *summary, FILE *out, const char *name)
{
    int status = cli_close_output(out, name);
    struct error error;
    return status == EXIT_DONE && summary_check_ending(summary, &error) ? cli_fail(&error) : status;
}
