/* ringside daemon */
#include "daemon/daemon.h"

#include <errno.h>
#include <signal.h>

#include "base/cleanup.h"
#include "cli/cli.h"
#include "cli/commands/daemon_services.h"
#include "cli/options/pod_options.h"
#include "cli/options/start_options.h"
#include "cli/options/variables.h"
#include "daemon/settings.h"

enum {
    OPTION_SOCKET = 0x300,
    OPTION_NAME,
    OPTION_RECORDING_MEMORY,
    OPTION_VARIABLES_SOURCE,
    OPTION_VARIABLES_END,
};

struct command_line {
    struct arguments arguments;
    struct daemon_options daemon;
    struct record_options start;
    struct daemon_services services;
    struct pod_options pod;
    uint64_t recording_memory;
};

static const struct argp_option option_list[] = {
    {"socket", OPTION_SOCKET, "PATH", 0,
     "Where `ringside ctl` finds it (" CONTROL_DEFAULT_SOCKET ")", 0},
    {"name", OPTION_NAME, "NAME", 0, "Of the recording that it starts, if given a target (main)",
     0},
    {"recording-memory", OPTION_RECORDING_MEMORY, "SIZE", 0, "That recording's part of the budget",
     0},
    {VARIABLES_SOURCE, OPTION_VARIABLES_SOURCE, "NAME", OPTION_HIDDEN, NULL, 0},
    {VARIABLES_END, OPTION_VARIABLES_END, NULL, OPTION_HIDDEN, NULL, 0},
    {0},
};

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct command_line *line = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &line->start;
        state->child_inputs[1] = &line->services;
        state->child_inputs[2] = &line->pod;
        break;
    case OPTION_SOCKET:
        line->daemon.socket = argument;
        break;
    case OPTION_NAME:
        line->daemon.name = argument;
        break;
    case OPTION_RECORDING_MEMORY:
        line->recording_memory = cli_size("--recording-memory", argument);
        break;
    case OPTION_VARIABLES_SOURCE:
        cli_blame(argument);
        break;
    case OPTION_VARIABLES_END:
        cli_blame(NULL);
        option_parser_end_variables(&line->start.parser);
        break;
    case ARGP_KEY_ARG:
        if (option_parser_continues_pids(&line->start.parser, argument, state))
            return ARGP_ERR_UNKNOWN;
        cli_usage_error(
            "the daemon runs no command, such as '%s'; use `ringside ctl start NAME -- COMMAND`",
            argument);
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static void read_words(struct command_line *line, int argc, char **argv)
{
    const struct argp parser = {
        .options = option_list,
        .parser = parse_option,
        .doc =
            "Stay on, and run the recordings that `ringside ctl` asks for. Given a target, start "
            "one at once."
            "\v--memory is the whole budget, BPF maps included: 256M, or half of a smaller cgroup "
            "limit. The trace is NAME.trace "
            "unless -o or --keep is given. "
            "Each long option can also come from a variable, such as "
            "RINGSIDE_RING_SIZE.\n\nExample:\n  sudo ringside daemon -a -F 99 --keep 5m",
        .children = (const struct argp_child[]){{.argp = &line->start.argp},
                                                {.argp = &daemon_services_parser},
                                                {.argp = &pod_options_parser},
                                                {0}},
    };
    record_options_init(&line->start, &job_option_table);
    variables_read(&line->arguments, &parser, argc, argv);
    char **words = line->arguments.list.items;
    char *command = words[0];
    pod_options_begin_set_up(words);
    cli_parse(&parser, (int)line->arguments.list.count, words, line);
    words[0] = command;
    if (*line->arguments.fault.text)
        cli_usage_error("%s", line->arguments.fault.text);
    record_options_finish(&line->start);
}

static void complete_own_recording(struct command_line *line)
{
    struct daemon_options *daemon = &line->daemon;
    json_t *given = line->start.parser.given;
    /* A folder for saves is harmless without a recording. Any other option asks for one. */
    if (json_object_size(given) == (json_object_get(given, "save_dir") ? 1 : 0))
        return;
    if (line->recording_memory)
        control_put_number(given, "memory", line->recording_memory);
    daemon->engine.many_copies = start_options_complete(given, daemon->name) == RS_UNWIND_USER;
    daemon->recording = given;
}

static void parse(struct command_line *line, int argc, char **argv)
{
    struct daemon_options *daemon = &line->daemon;
    *daemon = (struct daemon_options){.socket = CONTROL_DEFAULT_SOCKET, .name = "main"};
    read_words(line, argc, argv);
    daemon_services_complete(&line->services);

    daemon->engine = line->start.engine;
    daemon->engine.on_top = &line->services.exports;
    sources_equip(&daemon->engine, NULL);
    /* The daemon's --memory is the whole budget, and not its own recording's part. */
    json_t *given = line->start.parser.given;
    daemon->engine.memory = (size_t)json_integer_value(json_object_get(given, "memory"));
    json_object_del(given, "memory");
    pod_options_apply(&line->pod, &line->start, daemon);

    struct error error;
    cli_check_usage(job_check_name(daemon->name, &error), &error);
    complete_own_recording(line);
    if (engine_check(&daemon->engine, &error) == -EINVAL)
        cli_usage_error("%s", error.text);
}

static void command_line_deinit(struct command_line *line)
{
    record_options_deinit(&line->start);
    arguments_deinit(&line->arguments);
}

/* The caller stops the services and destroys the daemon, whatever the result. */
static int run(struct command_line *line, struct daemon **daemon, struct error *error)
{
    int status = daemon_create(&line->daemon, daemon, error);
    if (status)
        return status;
    status = daemon_services_start(&line->services, &line->daemon, error);
    if (status)
        return status;
    pod_options_end_set_up();
    variables_warn_of_unknown(&line->arguments);
    return daemon_run(*daemon, error);
}

int cli_daemon(int argc, char **argv)
{
    CLEANUP(command_line_deinit) struct command_line line = {0};
    parse(&line, argc, argv);
    signal(SIGCHLD, SIG_DFL);
    struct error error;
    AUTO_CLOSE int signals = line.daemon.quit_fd = cli_catch_endings();
    if (signals < 0) {
        error_system(&error, -errno, "start the daemon");
        return cli_fail(&error);
    }
    struct daemon *daemon = NULL;
    int status = run(&line, &daemon, &error);
    daemon_services_stop(&line.services);
    daemon_destroy(daemon);
    return status ? cli_fail(&error) : EXIT_DONE;
}
