#include "cli/options/record_options.h"

#include <unistd.h>

#include "abi/async.h"
#include "async/groups.h"
#include "base/cleanup.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/options/pids.h"
#include "os/user_file.h"

enum {
    OPTION_USER = 0x100,
    OPTION_OFF_CPU,
    OPTION_ASYNC,
    OPTION_ASYNC_EVENTS,
    OPTION_UNWIND,
    OPTION_MEMORY,
    OPTION_RING_SIZE,
    OPTION_NO_RUNTIMES,
    OPTION_ARGUMENTS,
};

static const struct argp_option setting_list[] = {
    {NULL, 0, NULL, 0, "What to record:", 1},
    RECORD_TARGET_OPTIONS(1),
    {NULL, 0, NULL, 0, "How:", 2},
    {"freq", 'F', "HZ", 0, "Samples a second on each CPU (999)", 2},
    {"count", 'c', "EVENTS", 0, "Instead of -F: a sample every so many events", 2},
    {"event", 'e', "EVENT", 0,
     "cpu-clock (default), page-faults, or a hardware event such as cycles", 2},
    {"off-cpu", OPTION_OFF_CPU, NULL, 0,
     "Also record where threads wait, for how long, and who wakes them", 2},
    {"async", OPTION_ASYNC, NULL, 0,
     "Also record async tasks, and give samples their logical stacks", 2},
    {"async-events", OPTION_ASYNC_EVENTS, "GROUPS", 0,
     "--async with only some of tasks,frames,labels, which costs the program less", 2},
    {"unwind", OPTION_UNWIND, "MODE", 0,
     "auto (default): in the kernel, finished in user space; user: always from a copy of the "
     "stack; fp: frame pointers only",
     2},
    {NULL, 'g', NULL, OPTION_HIDDEN,
     "Stacks are always recorded; perf's users type this from habit", 2},
    {0},
};

static const struct argp_option option_list[] = {
    {"duration", 'd', "DURATION", 0,
     "Such as 0.6, 500ms, 30s or 5m; else until the targets end, or it is stopped", 2},
    {"output", 'o', "FILE", 0, "Where the trace goes; see below", 2},
    {"user", OPTION_USER, "NAME", 0, "Run the command as this user or USER:GROUP; numbers will do",
     2},
    {"memory", OPTION_MEMORY, "SIZE", 0, "The memory budget; see below", 2},
    {"ring-size", OPTION_RING_SIZE, "SIZE", 0, "Each CPU's ring (chosen from the budget)", 2},
    {"no-runtimes", OPTION_NO_RUNTIMES, NULL, 0, "Ask no interpreter or JIT for its frames", 2},
    {"quiet", 'q', NULL, 0, "No progress line and no summary", 2},
    {0},
};

static void set_scope(struct record_options *options, enum rs_scope scope)
{
    if (options->target_is_default) {
        options->target_is_default = options->has_target = false;
        options->pids.pids.count = options->description.size = 0;
    }
    if (options->has_target && (scope != RS_SCOPE_PROCESSES || options->scope != scope))
        cli_usage_error(
            "give only one of a command, -p, --cgroup and -a; to limit the time, use -d");
    options->has_target = true;
    options->scope = scope;
}

static void add_pids(struct record_options *options, const char *list,
                     const struct argp_state *state)
{
    set_scope(options, RS_SCOPE_PROCESSES);
    cli_add_pids(&options->pids, "-p", list);
    options->after_pids = state->next;
    options->description.size = 0;
    array_for_each(pid, &options->pids.pids)
        buffer_printf(&options->description, "%s%d", options->description.size ? "," : "process ",
                      *pid);
}

bool record_options_continue_pids(const struct record_options *options, const char *argument,
                                  const struct argp_state *state)
{
    return options->after_pids && options->after_pids == state->next - 1 && *argument &&
           !argument[strspn(argument, "0123456789,")];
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

static struct perf_sampling *new_rate(struct record_options *options)
{
    if (options->rate_is_default)
        options->sampling.frequency = options->sampling.period = 0;
    options->rate_is_default = false;
    return &options->sampling;
}

static error_t parse_setting(int key, char *argument, struct argp_state *state)
{
    struct record_options *options = state->input;
    struct error error;
    switch (key) {
    case 'p':
        add_pids(options, argument, state);
        break;
    case ARGP_KEY_ARG:
        if (!record_options_continue_pids(options, argument, state))
            return ARGP_ERR_UNKNOWN;
        add_pids(options, argument, state);
        break;
    case OPTION_NO_INHERIT:
        options->no_inherit = true;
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
    case 'F':
        new_rate(options)->frequency = cli_rate("-F", argument, PERF_MAX_FREQUENCY);
        break;
    case 'c':
        new_rate(options)->period = cli_quantity("-c", argument, INT64_MAX);
        break;
    case 'e':
        options->sampling.kind = perf_find_kind(argument, &error);
        if (!options->sampling.kind)
            cli_usage_error("%s", error.text);
        break;
    case OPTION_OFF_CPU:
        options->engine.waits = true;
        break;
    case OPTION_ASYNC_EVENTS:
    case OPTION_ASYNC:
        if (argument && async_groups_parse(argument, &options->async_groups))
            cli_usage_error(ASYNC_GROUPS_HINT ", not '%s'", argument);
        options->async = true;
        options->command.variable = RS_ASYNC_EARLY_VARIABLE;
        break;
    case OPTION_UNWIND:
        if (slot_find_unwind(argument, &options->unwind))
            cli_usage_error("--unwind takes auto, user or fp, not '%s'", argument);
        options->has_unwind = true;
        options->engine.many_copies = options->unwind == RS_UNWIND_USER;
        break;
    case 'g':
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

const struct argp record_settings_parser = {.options = setting_list, .parser = parse_setting};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct record_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = options;
        break;
    case ARGP_KEY_ARG:
        if (record_options_continue_pids(options, argument, state))
            return ARGP_ERR_UNKNOWN;
        take_command(options, state);
        break;
    case 'd':
        options->duration = cli_positive_duration("-d", argument);
        break;
    case 'o':
        options->output = argument;
        break;
    case OPTION_USER:
        options->command.user = argument;
        break;
    case OPTION_MEMORY:
        options->engine.memory = cli_size("--memory", argument);
        break;
    case OPTION_RING_SIZE:
        options->engine.ring_size = cli_size("--ring-size", argument);
        break;
    case OPTION_NO_RUNTIMES:
        options->engine.no_runtimes = true;
        break;
    case 'q':
        options->quiet = true;
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

const struct argp record_options_parser = {
    .options = option_list,
    .parser = parse_option,
    .children = (const struct argp_child[]){{.argp = &record_settings_parser}, {0}},
};

void record_options_check(const struct record_options *options)
{
    const struct perf_sampling *sampling = &options->sampling;
    if (options->command.user && !options->command.arguments)
        cli_usage_error("--user is for a command; a running process keeps its own user");
    bool has_tree = options->scope == RS_SCOPE_PROCESSES || options->scope == RS_SCOPE_COMMAND;
    if (options->no_inherit && !(options->has_target && has_tree))
        cli_usage_error("--no-inherit goes with -p or a command");
    if (options->engine.waits && sampling->kind && !perf_is_clock(sampling->kind))
        cli_usage_error("--off-cpu measures time, so it goes only with -e cpu-clock");
    if (sampling->frequency && sampling->period)
        cli_usage_error("give only one of -F and -c");
}

/* The daemon has an --arguments of its own, so `record` does not share this. */
static const struct argp_option own_list[] = {
    {"arguments", OPTION_ARGUMENTS, NULL, 0,
     "If -o names an export: include the arguments of commands, which can hold passwords", 2},
    {0},
};

/* NOLINTNEXTLINE(readability-non-const-parameter): argp's type */
static error_t parse_own_option(int key, char *argument __attribute__((unused)),
                                struct argp_state *state)
{
    struct record_options *options = state->input;
    if (key == ARGP_KEY_INIT)
        state->child_inputs[0] = options;
    if (key != OPTION_ARGUMENTS)
        return ARGP_ERR_UNKNOWN;
    options->arguments = true;
    return 0;
}

void record_options_parse(struct record_options *options, int argc, char **argv)
{
    const struct argp parser = {
        .options = own_list,
        .parser = parse_own_option,
        .args_doc = "-- COMMAND...\n-p PID[,PID...]\n--cgroup PATH\n-a",
        .doc =
            "Sample whole stacks into a trace. A command gets each signal once, and record exits "
            "with its status.\vThe trace is " DEFAULT_TRACE " unless -o is given, or "
            "ringside.2.trace if another run is writing that. - is standard output, and a "
            "name such as profile.html, .pb.gz or .folded gets that export instead. --memory "
            "(256M) is the whole budget.\n\nExamples:\n  sudo ringside record -- make -j8\n"
            "  sudo ringside record -p 1234 -d 30s -o server.trace",
        .children = (const struct argp_child[]){{.argp = &record_options_parser}, {0}},
    };
    *options = (struct record_options){.engine.memory = ENGINE_DEFAULT_MEMORY};
    cli_parse(&parser, argc, argv, options);
    options->output_is_default = !options->output;
    options->output = options->output ? options->output : DEFAULT_TRACE;
    if (!options->has_target)
        cli_usage_error("nothing to record; give `-- COMMAND`, -p PID, --cgroup PATH or -a");
    record_options_check(options);
    perf_complete(&options->sampling);
    options->command.stdout_to_stderr = user_file_is_standard(options->output);
    if (options->command.stdout_to_stderr)
        cli_refuse_terminal();
}

void record_options_deinit(struct record_options *options)
{
    pid_list_deinit(&options->pids);
    buffer_deinit(&options->description);
}
