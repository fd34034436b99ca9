#include "cli/options/record_options.h"

#include "base/cleanup.h"
#include "cli/cli.h"
#include "os/user_file.h"

enum {
    OPTION_USER = 0x100,
    OPTION_RING_SIZE,
    OPTION_NO_RUNTIMES,
    OPTION_ARGUMENTS,
};

static const struct argp_option option_list[] = {
    {"user", OPTION_USER, "NAME", 0, "Run the command as this user or USER:GROUP; numbers will do",
     HELP_GROUP_HOW},
    {"ring-size", OPTION_RING_SIZE, "SIZE", 0, "Each CPU's ring (chosen from the budget)",
     HELP_GROUP_HOW},
    {"no-runtimes", OPTION_NO_RUNTIMES, NULL, 0, "Ask no interpreter or JIT for its frames",
     HELP_GROUP_HOW},
    {"quiet", 'q', NULL, 0, "No progress line and no summary", HELP_GROUP_HOW},
    {0},
};

/* The command's words are the last, so any other target has been given by now. */
static void take_command(struct record_options *options, struct argp_state *state)
{
    options->command.arguments = &state->argv[state->next - 1];
    state->next = state->argc;
    if (target_is_given(options->parser.given)) {
        option_parser_give(&options->parser, "while_command", NULL);
        return;
    }
    CLEANUP(buffer_deinit) struct buffer words = {0};
    for (char **argument = options->command.arguments; *argument; argument++)
        buffer_printf(&words, "%s%.200s", words.size ? " " : "", *argument);
    words.size = MIN(words.size, TARGET_MAX_DESCRIPTION);
    const char *text = buffer_text(&words);
    if (words.failed)
        cli_out_of_memory();
    option_parser_give(&options->parser, "command", text);
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct record_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->parser;
        break;
    case ARGP_KEY_ARG:
        if (option_parser_continues_pids(&options->parser, argument, state))
            return ARGP_ERR_UNKNOWN;
        take_command(options, state);
        break;
    case OPTION_USER:
        options->command.user = argument;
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

void record_options_init(struct record_options *options, const struct option_table *table)
{
    *options = (struct record_options){
        .argp = {.options = option_list, .parser = parse_option, .children = options->children},
        .children = {{.argp = &options->parser.argp}},
    };
    option_parser_init(&options->parser, table, OPTIONS_ALL);
}

void record_options_finish(struct record_options *options)
{
    option_parser_add_variables(&options->parser);
    if (options->command.user && !options->command.arguments)
        cli_usage_error("--user is for a command; a running process keeps its own user");
    for (EACH_OPTION(option, options->parser.table)) {
        const json_t *value = json_object_get(options->parser.given, option.spec->key);
        if (option.spec->variable && json_is_true(value))
            options->command.variable = option.spec->variable;
    }
}

void record_options_deinit(struct record_options *options)
{
    option_parser_deinit(&options->parser);
}

/* The daemon has an --arguments of its own, so `record` does not share this. */
static const struct argp_option own_list[] = {
    {"arguments", OPTION_ARGUMENTS, NULL, 0,
     "If -o names an export: include the arguments of commands, which can hold passwords",
     HELP_GROUP_HOW},
    {0},
};

/* NOLINTNEXTLINE(readability-non-const-parameter): argp's type */
static error_t parse_own_option(int key, char *argument __attribute__((unused)),
                                struct argp_state *state)
{
    struct record_line *line = state->input;
    if (key == ARGP_KEY_INIT)
        state->child_inputs[0] = &line->options;
    if (key != OPTION_ARGUMENTS)
        return ARGP_ERR_UNKNOWN;
    line->arguments = true;
    return 0;
}

static void fit_engine(struct engine_options *engine, const struct recording_settings *settings)
{
    engine->memory = settings->memory ? settings->memory : ENGINE_DEFAULT_MEMORY;
    engine->many_copies = settings->slot.unwind == RS_UNWIND_USER;
    sources_equip(engine, &settings->slot.sources);
}

void record_line_parse(struct record_line *line, int argc, char **argv)
{
    struct record_options *options = &line->options;
    struct recording_settings *settings = &line->settings;
    const struct argp parser = {
        .options = own_list,
        .parser = parse_own_option,
        .args_doc = "-- COMMAND...\n-p PID[,PID...] [-- COMMAND...]\n--cgroup PATH [-- "
                    "COMMAND...]\n-a [-- COMMAND...]",
        .doc =
            "Sample whole stacks into a trace. A command gets each signal once, and record exits "
            "with its status. After another target, a command only says for how long.\vThe trace "
            "is " DEFAULT_TRACE " unless -o is given, or "
            "ringside.2.trace if another run is writing that. - is standard output, and a "
            "name such as profile.html, .pb.gz or .folded gets that export instead. --memory "
            "(256M) is the whole budget.\n\nExamples:\n  sudo ringside record -- make -j8\n"
            "  sudo ringside record -p 1234 -d 30s -o server.trace\n"
            "  sudo ringside record -a -- sleep 10",
        .children = (const struct argp_child[]){{.argp = &options->argp}, {0}},
    };
    *line = (struct record_line){0};
    record_options_init(options, &recording_option_table);
    cli_parse(&parser, argc, argv, line);
    record_options_finish(options);

    struct error error;
    options_init(&recording_option_table, settings);
    json_t *given = options->parser.given;
    cli_check_usage(options_apply(&recording_option_table, OPTIONS_ALL, given, settings, &error),
                    &error);
    cli_check_usage(recording_settings_require_target(settings, &error), &error);
    fit_engine(&options->engine, settings);
    line->output_is_default = !settings->output;
    if (line->output_is_default)
        settings->output = DEFAULT_TRACE;
    options->command.stdout_to_stderr = user_file_is_standard(settings->output);
    if (options->command.stdout_to_stderr)
        cli_refuse_terminal();
}

void record_line_deinit(struct record_line *line)
{
    target_settings_deinit(&line->settings.target);
    record_options_deinit(&line->options);
}
