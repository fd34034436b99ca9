#include "cli/selection.h"

enum {
    OPTION_MEASURE = 0x200,
    OPTION_PID,
    OPTION_THREAD,
    OPTION_FROM,
    OPTION_TO,
};

static const struct argp_option options[] = {
    {"measure", OPTION_MEASURE, "MEASURE", 0,
     "What to add up: cpu (default); or, after `record --off-cpu`, off-cpu or wall", 0},
    {"pid", OPTION_PID, "PID", 0, "Only this process", 0},
    {"thread", OPTION_THREAD, "THREAD", 0, "Only threads with this name or id", 0},
    {"from", OPTION_FROM, "TIME", 0, "Start this long into the trace, such as 1.5 or 500ms", 0},
    {"to", OPTION_TO, "TIME", 0, "End this long into the trace", 0},
    {0},
};

static enum measure find_measure(const char *name)
{
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        if (strcmp(name, measure_name(measure)) == 0)
            return measure;
    cli_usage_error("--measure takes cpu, off-cpu or wall, not '%s'", name);
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct selection *selection = state->input;
    struct profile_filter *filter = &selection->filter;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &selection->path;
        return 0;
    case OPTION_MEASURE:
        selection->measure = find_measure(argument);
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
    case ARGP_KEY_END:
        if (filter->to && filter->to <= filter->from)
            cli_usage_error("--to must be later than --from");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static const struct argp_child children[] = {{.argp = &cli_file_parser}, {0}};
const struct argp selection_parser = {
    .options = options, .parser = parse_option, .children = children};

int selection_load(const struct selection *selection, struct profile *profile)
{
    struct error error;
    if (profile_load(profile, selection->path, &selection->filter, &error))
        return cli_fail(&error);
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
