#include "cli/options/ctl_options.h"

#include "base/cleanup.h"
#include "cli/cli.h"
#include "cli/options/pids.h"
#include "cli/options/range_options.h"
#include "cli/options/start_options.h"
#include "cli/options/variables.h"

enum {
    OPTION_SOCKET = 0x300,
    OPTION_TIMEOUT,
    OPTION_JSON,
    OPTION_LAST,
    OPTION_EXPECT,
    OPTION_TASKS,
};

#define OPTIONS(...) ((const struct argp_option[]){__VA_ARGS__, {0}})
#define PID_OPTION {"pid", 'p', "PID", 0, "The process", 0}
#define JSON_OPTION {"json", OPTION_JSON, NULL, 0, "Print one JSON object", 0}

struct verb {
    const char *name;
    const char *arguments;
    const char *purpose;
    const char *example;
    const struct argp_option *options;
};

static const struct verb verbs[] = {
    {"start", "NAME", "Start a recording", "start web -p 1234 -F 99 --keep 5m", NULL},
    {"stop", "NAME", "End it, and close its trace", "stop web", NULL},
    {"pause", "NAME", "Stop sampling for now", "pause web", NULL},
    {"unpause", "NAME", "Go on sampling", "unpause web", NULL},
    {"flush", "NAME", "Write and sync everything up to now", "flush web", NULL},
    {"rundown", "NAME", "Describe its targets again", "rundown web", NULL},
    {"set", "NAME", "Change its target, rate or events", "set web -F 999 --off-cpu", NULL},
    {"stream", "NAME", "Write its live trace to standard output",
     "stream web -d 10s | ringside report -",
     OPTIONS({"duration", 'd', "DURATION", 0, "Else until the recording ends, or Ctrl-C", 0},
             {"output", 'o', "FILE", 0, "Write it to a file instead", 0})},
    {"save", "NAME", "Write its past, from its flight recorder or its files",
     "save web --last 30s -o slow.trace",
     OPTIONS({"last", OPTION_LAST, "DURATION", 0, "Only this much of the past", 0},
             {"output", 'o', "FILE", 0,
              "The trace, or an export such as slow.html; - is standard output", 0})},
    {"suspend", "-p PID", "Hold every thread of a process", "suspend -p 1234 -d 10s",
     OPTIONS(PID_OPTION,
             {"duration", 'd', "DURATION", 0, "The lease, after which it is resumed (30s)", 0})},
    {"resume", "-p PID", "Let it go", "resume -p 1234", OPTIONS(PID_OPTION)},
    {"snapshot", "-p PID", "Show what its threads are doing", "snapshot -p 1234",
     OPTIONS(PID_OPTION, JSON_OPTION,
             {"tasks", OPTION_TASKS, NULL, 0, "Also show the runtimes' parked tasks", 0})},
    {"detach", "", "Close every recording, and leave the kernel", "detach",
     OPTIONS({"expect", OPTION_EXPECT, "DURATION", 0,
              "How long to wait before the first look at the CPUs", 0})},
    {"attach", "", "Load the BPF programs again", "attach", NULL},
    {"status", "", "Show the daemon and its recordings", "status --json", OPTIONS(JSON_OPTION)},
    {"quit", "", "Close everything, and end the daemon", "quit", NULL},
};

struct parsing {
    struct ctl_options *options;
    const struct verb *verb;
    int verb_at;
    void *child_input; /* of the parser of a recording's options or of a range, if there is one */
};

static error_t parse_common(int key, char *argument, struct argp_state *state)
{
    struct ctl_options *options = state->input;
    if (key == OPTION_SOCKET)
        options->socket = argument;
    else if (key == OPTION_TIMEOUT)
        control_put_number(options->request, "timeout",
                           cli_positive_duration("--timeout", argument));
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

static const struct argp common_parser = {
    .options =
        OPTIONS({"socket", OPTION_SOCKET, "PATH", 0,
                 "The daemon's (RINGSIDE_SOCKET, or " CONTROL_DEFAULT_SOCKET ")", 9},
                {"timeout", OPTION_TIMEOUT, "DURATION", 0, "How long to wait for it (10s)", 9}),
    .parser = parse_common,
};

static void put_pid(json_t *request, const char *text)
{
    pid_t earlier = (pid_t)json_integer_value(json_object_get(request, "pid"));
    control_put_number(request, "pid", (uint64_t)cli_one_pid("-p", text, earlier));
}

static error_t parse_verb_option(int key, char *argument, struct argp_state *state)
{
    const struct parsing *parsing = state->input;
    struct ctl_options *options = parsing->options;
    const struct verb *verb = parsing->verb;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = options;
        if (parsing->child_input)
            state->child_inputs[1] = parsing->child_input;
        break;
    case ARGP_KEY_ARG:
        if (options->name || strcmp(verb->arguments, "NAME") != 0 ||
            (state->quoted && state->next > state->quoted))
            return ARGP_ERR_UNKNOWN;
        if (option_parser_continues_pids(&options->start.parser, argument, state) ||
            option_parser_continues_pids(&options->changes, argument, state))
            return ARGP_ERR_UNKNOWN;
        options->name = argument;
        break;
    case 'p':
        put_pid(options->request, argument);
        break;
    case 'd':
        control_put_number(options->request,
                           strcmp(verb->name, "suspend") == 0 ? "lease" : "duration",
                           cli_positive_duration("-d", argument));
        break;
    case 'o':
        options->output = argument;
        break;
    case OPTION_LAST:
        control_put_number(options->request, "last", cli_positive_duration("--last", argument));
        break;
    case OPTION_EXPECT:
        control_put_number(options->request, "expect", MAX(cli_duration("--expect", argument), 1));
        break;
    case OPTION_TASKS:
        json_object_set_new(options->request, "tasks", json_true());
        break;
    case OPTION_JSON:
        options->json = true;
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static error_t find_verb(int key, char *argument, struct argp_state *state)
{
    struct parsing *parsing = state->input;
    if (key == ARGP_KEY_INIT)
        state->child_inputs[0] = parsing->options;
    if (key != ARGP_KEY_ARG)
        return ARGP_ERR_UNKNOWN;
    for (size_t i = 0; i < COUNT_OF(verbs); i++)
        parsing->verb = strcmp(argument, verbs[i].name) == 0 ? &verbs[i] : parsing->verb;
    if (!parsing->verb)
        cli_usage_error("there is no verb '%s'; see `ringside ctl --help`", argument);
    parsing->verb_at = state->next - 1;
    state->next = state->argc;
    return 0;
}

static void parse_up_to_verb(struct parsing *parsing, int argc, char **argv)
{
    CLEANUP(buffer_deinit) struct buffer doc = {0};
    buffer_put_text(&doc, "Steer the daemon. An error starts with a stable code.\vVerbs, each with "
                          "its own --help:\n");
    for (const struct verb *verb = verbs; verb < verbs + COUNT_OF(verbs); verb++)
        buffer_printf(&doc, "  %-9s%-8s%s\n", verb->name, verb->arguments, verb->purpose);
    buffer_printf(&doc, "\nExample:\n  sudo ringside ctl %s", verbs[0].example);
    const struct argp parser = {.parser = find_verb,
                                .args_doc = "VERB...",
                                .doc = buffer_text(&doc),
                                .children =
                                    (const struct argp_child[]){{.argp = &common_parser}, {0}}};
    cli_parse(&parser, argc, argv, parsing);
    if (!parsing->verb)
        cli_usage_error("ctl needs a verb, such as status; see `ringside ctl --help`");
}

/* Returns NULL for a verb that takes neither the options of a recording nor a range. */
static const struct argp *make_child_parser(struct parsing *parsing)
{
    struct ctl_options *options = parsing->options;
    if (strcmp(parsing->verb->name, "start") == 0) {
        record_options_init(&options->start, &job_option_table);
        parsing->child_input = &options->start;
        return &options->start.argp;
    }
    if (strcmp(parsing->verb->name, "set") == 0) {
        option_parser_init(&options->changes, &job_option_table, OPTIONS_CHANGEABLE);
        parsing->child_input = &options->changes;
        return &options->changes.argp;
    }
    if (strcmp(parsing->verb->name, "save") == 0) {
        parsing->child_input = &options->range;
        return &range_parser;
    }
    return NULL;
}

static void parse_from_verb(struct parsing *parsing, int argc, char **argv)
{
    const struct verb *verb = parsing->verb;
    const struct argp *child = make_child_parser(parsing);
    bool starts = strcmp(verb->name, "start") == 0;
    CLEANUP(buffer_deinit) struct buffer doc = {0};
    buffer_printf(&doc, "%s.\v%sExample:\n  sudo ringside ctl %s", verb->purpose,
                  starts ? "The trace is NAME.trace unless -o or --keep is given. --memory is this "
                           "recording's part of the "
                           "daemon's budget. With `-- COMMAND`, ctl becomes the command.\n\n"
                         : "",
                  verb->example);
    const struct argp parser = {
        .options = verb->options,
        .parser = parse_verb_option,
        .args_doc = *verb->arguments ? verb->arguments : NULL,
        .doc = buffer_text(&doc),
        .children = (const struct argp_child[]){{.argp = &common_parser}, {.argp = child}, {0}}};
    static char name[32];
    snprintf(name, sizeof(name), "ctl %s", verb->name);
    argv[0] = name;
    cli_parse(&parser, argc, argv, parsing);
}

/* In the daemon, such a path would lead to one of its own descriptors. */
static bool names_our_descriptor(const char *path)
{
    static const char *const starts[] = {"/dev/fd/", "/dev/std", "/proc/self/",
                                         "/proc/thread-self/"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (strncmp(path, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

static json_t *options_of_start(struct record_options *start, const char *name)
{
    const char *output = json_string_value(json_object_get(start->parser.given, "output"));
    if (output && names_our_descriptor(output))
        cli_usage_error("the daemon cannot reach your %s; use `ringside ctl stream %s`", output,
                        name);
    if (start->engine.ring_size)
        cli_usage_error("all recordings share the rings; give --ring-size to `ringside daemon`");
    if (start->engine.no_runtimes)
        cli_usage_error(
            "all recordings share the runtimes; give --no-runtimes to `ringside daemon`");
    record_options_finish(start);
    start_options_complete(start->parser.given, name);
    return start->parser.given;
}

static void complete(struct ctl_options *options, const struct verb *verb)
{
    struct error error;
    if (strcmp(verb->arguments, "NAME") == 0 && !options->name)
        cli_usage_error("%s needs the recording's name, as in `ringside ctl %s`", verb->name,
                        verb->example);
    if (options->name && job_check_name(options->name, &error))
        cli_usage_error("%s", error.text);
    if (strcmp(verb->arguments, "-p PID") == 0 && !json_object_get(options->request, "pid"))
        cli_usage_error("%s needs a process; give -p PID", verb->name);
    if (strcmp(verb->name, "save") == 0 && !options->output)
        cli_usage_error("save needs a file; give -o FILE");
    if (wanted_range_was_typed(&options->range) && json_object_get(options->request, "last"))
        cli_usage_error("give --last or a range, not both");
    if (strcmp(verb->name, "stream") == 0 && !options->output)
        options->output = "-";
    if (options->output && strcmp(options->output, "-") == 0)
        cli_refuse_terminal();

    options->verb = verb->name;
    json_object_set_new(options->request, "verb", json_string(verb->name));
    if (options->name)
        json_object_set_new(options->request, "name", json_string(options->name));
    if (strcmp(verb->name, "start") == 0)
        json_object_set(options->request, "options",
                        options_of_start(&options->start, options->name));
    if (strcmp(verb->name, "set") == 0) {
        start_options_complete_change(options->changes.given);
        json_object_set(options->request, "options", options->changes.given);
    }
}

void ctl_options_parse(struct ctl_options *options, int argc, char **argv)
{
    char *socket = variables_get("RINGSIDE_SOCKET");
    *options = (struct ctl_options){.socket = socket ? socket : CONTROL_DEFAULT_SOCKET,
                                    .socket_variable = socket,
                                    .request = json_object()};
    struct parsing parsing = {.options = options};
    parse_up_to_verb(&parsing, argc, argv);
    parse_from_verb(&parsing, argc - parsing.verb_at, argv + parsing.verb_at);
    complete(options, parsing.verb);
}

void ctl_options_deinit(struct ctl_options *options)
{
    free(options->socket_variable);
    json_decref(options->request);
    record_options_deinit(&options->start);
    option_parser_deinit(&options->changes);
}
