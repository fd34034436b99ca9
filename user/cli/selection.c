#include "cli/selection.h"

#include <math.h>
#include <sys/stat.h>

#include "os/file.h"

enum {
    OPTION_MEASURE = 0x200,
    OPTION_PID,
    OPTION_THREAD,
    OPTION_FROM,
    OPTION_TO,
    OPTION_LINES,
    OPTION_DEBUG_DIR,
};

static const struct argp_option options[] = {
    {"measure", OPTION_MEASURE, "MEASURE", 0,
     "What to add up: cpu (default); or, after `record --off-cpu`, off-cpu or wall", 0},
    {"pid", OPTION_PID, "PID", 0, "Only this process", 0},
    {"thread", OPTION_THREAD, "THREAD", 0, "Only threads with this name or id", 0},
    {"from", OPTION_FROM, "TIME", 0, "Start this long into the trace, such as 1.5 or 500ms", 0},
    {"to", OPTION_TO, "TIME", 0, "End this long into the trace", 0},
    {"lines", OPTION_LINES, NULL, 0,
     "Add source lines, inlined functions and stripped names, from debug info with the recorded "
     "build id: beside the file, under /usr/lib/debug, or from DEBUGINFOD_URLS",
     0},
    {"debug-dir", OPTION_DEBUG_DIR, "DIR", 0,
     "Look for debug info under this folder too; implies --lines, and may be repeated", 0},
    {0},
};

static enum measure find_measure(const char *name)
{
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        if (strcmp(name, measure_name(measure)) == 0)
            return measure;
    cli_usage_error("--measure takes cpu, off-cpu or wall, not '%s'", name);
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

void selection_want_lines(struct selection *selection)
{
    selection->lines.folders = selection->folders;
    selection->filter.lines = &selection->lines;
    /* Each module keeps its debug file open. */
    file_raise_limit();
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct selection *selection = state->input;
    struct profile_filter *filter = &selection->filter;
    switch (key) {
    case OPTION_MEASURE:
        selection->measure = find_measure(argument);
        selection->has_measure = true;
        return 0;
    case OPTION_PID:
        filter->pid = cli_count("--pid", argument, 1, INT32_MAX);
        return 0;
    case OPTION_THREAD:
        filter->thread = argument;
        return 0;
    case OPTION_FROM:
        filter->from = cli_duration("--from", argument);
        return 0;
    case OPTION_TO:
        filter->to = cli_duration("--to", argument);
        if (filter->to == 0)
            cli_usage_error("--to must be later than the start");
        return 0;
    case OPTION_DEBUG_DIR:
        add_folder(selection, argument);
        selection_want_lines(selection);
        return 0;
    case OPTION_LINES:
        selection_want_lines(selection);
        return 0;
    case ARGP_KEY_END:
        if (filter->to && filter->to <= filter->from)
            cli_usage_error("--to must be later than --from");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

const struct argp selection_filter_parser = {.options = options, .parser = parse_option};

static error_t parse_both(int key, char *argument __attribute__((unused)), struct argp_state *state)
{
    struct selection *selection = state->input;
    if (key != ARGP_KEY_INIT)
        return ARGP_ERR_UNKNOWN;
    state->child_inputs[0] = selection;
    state->child_inputs[1] = &selection->path;
    return 0;
}

static const struct argp_child children[] = {
    {.argp = &selection_filter_parser}, {.argp = &cli_file_parser}, {0}};
const struct argp selection_parser = {.parser = parse_both, .children = children};

void selection_allow_skipping(struct selection *selection)
{
    selection->filter.skip =
        selection->measure == MEASURE_CPU ? STREAM_SKIP_OUTSIDE : STREAM_SKIP_BEFORE;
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
    if (profile_load(profile, selection->path, &selection->filter, &error))
        return cli_fail(&error);
    if (profile->with_wakeups && !profile->summary.off_cpu) {
        error_format(&error,
                     "the trace has no waits, which --by waker needs; record with --off-cpu");
        return cli_fail(&error);
    }
    if (selection->measure != MEASURE_CPU && !profile->summary.off_cpu) {
        error_format(&error,
                     "the trace has no waits, which --measure %s needs; record with --off-cpu",
                     measure_name(selection->measure));
        return cli_fail(&error);
    }
    if (profile->total[selection->measure] == 0 &&
        profile->summary.progress.ending != TRACE_DAMAGED)
        log_warning("%s", profile_explain_empty(profile, selection->measure));
    return EXIT_DONE;
}

int selection_finish(const struct trace_progress *progress, FILE *out, const char *name)
{
    int status = cli_close_output(out, name);
    struct error error;
    return status == EXIT_DONE && summary_check_ending(progress, &error) ? cli_fail(&error)
                                                                         : status;
}
