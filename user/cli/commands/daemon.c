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
    struct start_options start;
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
        line->start.record.target_is_default = line->start.record.rate_is_default = true;
        break;
    case ARGP_KEY_ARG:
        if (record_options_continue_pids(&line->start.record, argument, state))
            return ARGP_ERR_UNKNOWN;
        cli_usage_error(
            "the daemon runs no command, such as '%s'; use `ringside ctl start NAME -- COMMAND`",
            argument);
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static const struct argp parser = {
    .options = option_list,
    .parser = parse_option,
    .doc = "Stay on, and run the recordings that `ringside ctl` asks for. Given a target, start "
           "one at once."
           "\v--memory is the whole budget, BPF maps included: 256M, or half of a smaller cgroup "
           "limit. The trace is NAME.trace "
           "unless -o or --keep is given. "
           "Each long option can also come from a variable, such as "
           "RINGSIDE_RING_SIZE.\n\nExample:\n  sudo ringside daemon -a -F 99 --keep 5m",
    .children = (const struct argp_child[]){{.argp = &start_options_parser},
                                            {.argp = &daemon_services_parser},
                                            {.argp = &pod_options_parser},
                                            {0}},
};

static void parse(struct command_line *line, int argc, char **argv)
{
    struct daemon_options *daemon = &line->daemon;
    *daemon = (struct daemon_options){.socket = CONTROL_DEFAULT_SOCKET, .name = "main"};
    variables_read(&line->arguments, &parser, argc, argv);
    char **words = line->arguments.list.items;
    char *command = words[0];
    pod_options_begin_set_up(words);
    cli_parse(&parser, (int)line->arguments.list.count, words, line);
    words[0] = command;
    if (*line->arguments.fault.text)
        cli_usage_error("%s", line->arguments.fault.text);
    daemon_services_complete(&line->services);

    struct record_options *record = &line->start.record;
    daemon->engine = record->engine;
    daemon->engine.waits = true;
    pod_options_apply(&line->pod, record, daemon);
    struct error error;
    if (settings_check_name(daemon->name, &error) ||
        engine_check(&daemon->engine, &error) == -EINVAL)
        cli_usage_error("%s", error.text);
    AUTO_JSON json_t *settings = start_options_settings(record);
    bool describes_one = json_object_size(settings) || json_object_size(line->start.given) ||
                         record->output || record->duration;
    if (describes_one)
        daemon->recording = start_options_json(&line->start, daemon->name, line->recording_memory);
}

static void command_line_deinit(struct command_line *line)
{
    json_decref(line->daemon.recording);
    start_options_deinit(&line->start);
    arguments_deinit(&line->arguments);
}

int cli_daemon(int argc, char **argv)
{
    CLEANUP(command_line_deinit) struct command_line line = {0};
    parse(&line, argc, argv);
    signal(SIGCHLD, SIG_DFL);
    AUTO_CLOSE int signals = line.daemon.quit_fd = cli_catch_endings();

    struct daemon *daemon = NULL;
    struct error error;
    int status = signals < 0 ? error_system(&error, -errno, "start the daemon")
                             : daemon_create(&line.daemon, &daemon, &error);
    status = status ? status : daemon_services_start(&line.services, &line.daemon, &error);
    if (status == 0) {
        pod_options_end_set_up();
        variables_warn_of_unknown(&line.arguments);
    }
    status = status ? status : daemon_run(daemon, &error);
    daemon_services_stop(&line.services);
    daemon_destroy(daemon);
    return status ? cli_fail(&error) : EXIT_DONE;
}
