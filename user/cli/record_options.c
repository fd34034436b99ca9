#include "cli/record_options.h"

#include <unistd.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "cli/cli.h"

#define DEFAULT_FREQUENCY 999
#define MAX_FREQUENCY 100000 /* the kernel's timer goes no faster */

enum {
    OPTION_CGROUP = 0x100,
    OPTION_USER,
    OPTION_OFF_CPU,
    OPTION_UNWIND,
    OPTION_MEMORY,
    OPTION_RING_SIZE,
};

static const struct argp_option option_list[] = {
    {NULL, 0, NULL, 0, "What to record, instead of a command:", 1},
    {"pid", 'p', "PID[,PID...]", 0, "Running processes, and the children that they start", 1},
    {"cgroup", OPTION_CGROUP, "PATH", 0, "A cgroup (v1 or v2) and those below it", 1},
    {"all-cpus", 'a', NULL, 0, "Every process in this PID namespace and those below it", 1},
    {NULL, 0, NULL, 0, "How:", 2},
    {"freq", 'F', "HZ", 0, "Samples a second on each CPU (999)", 2},
    {"count", 'c', "EVENTS", 0, "Instead of -F: a sample every so many events", 2},
    {"event", 'e', "EVENT", 0,
     "cpu-clock (default), page-faults, or a hardware event such as cycles", 2},
    {"duration", 'd', "DURATION", 0,
     "Such as 0.6, 500ms, 30s or 5m; else until the targets end, or Ctrl-C", 2},
    {"output", 'o', "FILE", 0,
     "The trace (" DEFAULT_TRACE "); - is standard output. A name such as profile.html, .pb.gz or "
     ".folded gets that export instead",
     2},
    {"off-cpu", OPTION_OFF_CPU, NULL, 0,
     "Also record where threads wait, for how long, and who wakes them", 2},
    {"user", OPTION_USER, "NAME", 0, "Run the command as this user", 2},
    {"unwind", OPTION_UNWIND, "MODE", 0,
     "auto (default): in the kernel, finished in user space; user: always from a copy of the "
     "stack; fp: frame pointers only",
     2},
    {"memory", OPTION_MEMORY, "SIZE", 0, "The whole memory budget (256M)", 2},
    {"ring-size", OPTION_RING_SIZE, "SIZE", 0, "Each CPU's ring (chosen from the budget)", 2},
    {"quiet", 'q', NULL, 0, "No progress line and no summary", 2},
    {NULL, 'g', NULL, OPTION_HIDDEN,
     "Stacks are always recorded; perf's users type this from habit", 2},
    {0},
};

static void set_scope(struct record_options *options, enum rs_scope scope)
{
    if (options->has_target && (scope != RS_SCOPE_PROCESSES || options->scope != scope))
        cli_usage_error(
            "give only one of a command, -p, --cgroup and -a; to limit the time, use -d");
    options->has_target = true;
    options->scope = scope;
}

static void add_pids(struct record_options *options, const char *list)
{
    set_scope(options, RS_SCOPE_PROCESSES);
    buffer_printf(&options->description, "%s%s", options->description.size ? "," : "process ",
                  list);
    AUTO_FREE char *copy = strdup(list);
    char *rest = copy;
    for (const char *item; (item = strsep(&rest, ","));)
        if (array_push(&options->pids.pids, (pid_t)cli_count("-p", item, 1, INT32_MAX)))
            cli_usage_error("too many PIDs");
}

static void take_command(struct record_options *options, struct argp_state *state)
{
    set_scope(options, RS_SCOPE_COMMAND);
    options->command.arguments = &state->argv[state->next - 1];
    state->next = state->argc;
    for (char **argument = options->command.arguments; *argument; argument++)
        buffer_printf(&options->description, "%s%.200s", options->description.size ? " " : "",
                      *argument);
    options->description.size = MIN(options->description.size, 1000);
}

static enum rs_unwind find_unwind(const char *name)
{
    for (unsigned mode = 0; recording_unwind_name(mode); mode++)
        if (strcmp(name, recording_unwind_name(mode)) == 0)
            return mode;
    cli_usage_error("--unwind takes auto, user or fp, not '%s'", name);
}

static void check(struct record_options *options)
{
    if (!options->has_target)
        cli_usage_error("nothing to record; give `-- COMMAND`, -p PID, --cgroup PATH or -a");
    if (options->command.user && options->scope != RS_SCOPE_COMMAND)
        cli_usage_error("--user is for a command; a running process keeps its own user");
    if (options->engine.waits && !perf_is_clock(options->sampling.kind))
        cli_usage_error("--off-cpu measures time, so it goes only with -e cpu-clock");
    if (options->sampling.frequency && options->sampling.period)
        cli_usage_error("give only one of -F and -c");
    if (!options->sampling.frequency && !options->sampling.period)
        options->sampling.frequency = DEFAULT_FREQUENCY;
    options->command.stdout_to_stderr = strcmp(options->output, "-") == 0;
    if (options->command.stdout_to_stderr && isatty(STDOUT_FILENO))
        cli_usage_error(
            "a trace is binary, and standard output is a terminal; redirect it, or give -o FILE");
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct record_options *options = state->input;
    struct error error;
    switch (key) {
    case 'p':
        add_pids(options, argument);
        break;
    case OPTION_CGROUP:
        set_scope(options, RS_SCOPE_CGROUP);
        options->cgroup = argument;
        buffer_printf(&options->description, "cgroup %s", argument);
        break;
    case 'a':
        set_scope(options, RS_SCOPE_ALL);
        buffer_put_text(&options->description, "all processes");
        break;
    case ARGP_KEY_ARG:
        take_command(options, state);
        break;
    case 'F':
        options->sampling.frequency = cli_count("-F", argument, 1, MAX_FREQUENCY);
        break;
    case 'c':
        options->sampling.period = cli_count("-c", argument, 1, INT64_MAX);
        break;
    case 'e':
        options->sampling.kind = perf_find_kind(argument, &error);
        if (!options->sampling.kind)
            cli_usage_error("%s", error.text);
        break;
    case 'd':
        options->duration = cli_duration("-d", argument);
        if (options->duration == 0)
            cli_usage_error("-d must be more than 0");
        break;
    case 'o':
        options->output = argument;
        break;
    case OPTION_USER:
        options->command.user = argument;
        break;
    case OPTION_OFF_CPU:
        options->engine.waits = true;
        break;
    case OPTION_UNWIND:
        options->unwind = find_unwind(argument);
        options->engine.many_copies = options->unwind == RS_UNWIND_USER;
        break;
    case OPTION_MEMORY:
        options->engine.memory = cli_size("--memory", argument);
        break;
    case OPTION_RING_SIZE:
        options->engine.ring_size = cli_size("--ring-size", argument);
        break;
    case 'q':
        options->quiet = true;
        break;
    case 'g':
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

void record_options_parse(struct record_options *options, int argc, char **argv)
{
    static const struct argp parser = {
        .options = option_list,
        .parser = parse_option,
        .args_doc = "-- COMMAND...\n-p PID[,PID...]\n--cgroup PATH\n-a",
        .doc = "Sample whole stacks into a trace. With a command, exits with the command's "
               "status.\vExamples:\n  sudo ringside record -- make -j8\n  sudo ringside record -p "
               "1234 -d 30s -o server.trace",
    };
    struct error error;
    *options = (struct record_options){.engine.memory = ENGINE_DEFAULT_MEMORY,
                                       .sampling.kind = perf_find_kind("cpu-clock", &error),
                                       .output = DEFAULT_TRACE};
    cli_parse(&parser, argc, argv, options);
    check(options);
}

void record_options_deinit(struct record_options *options)
{
    pid_list_deinit(&options->pids);
    buffer_deinit(&options->description);
}
