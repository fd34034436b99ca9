#include "cli/options/ctl_options.h"

#include "base/cleanup.h"
#include "cli/cli.h"
#include "cli/options/pids.h"
#include "cli/options/variables.h"
#include "daemon/settings.h"

enum {
    OPTION_SOCKET = 0x300,
    OPTION_TIMEOUT,
    OPTION_JSON,
    OPTION_LAST,
    OPTION_EXPECT,
    OPTION_NO_OFF_CPU,
    OPTION_NO_ASYNC,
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
    const struct argp *child;
};

static const struct verb verbs[] = {
    {"start", "NAME", "Start a recording", "start web -p 1234 -F 99 --keep 5m", NULL,
     &start_options_parser},
    {"stop", "NAME", "End it, and close its trace", "stop web", NULL, NULL},
    {"pause", "NAME", "Stop sampling for now", "pause web", NULL, NULL},
    {"unpause", "NAME", "Go on sampling", "unpause web", NULL, NULL},
    {"flush", "NAME", "Write and sync everything up to now", "flush web", NULL, NULL},
    {"rundown", "NAME", "Describe its targets again", "rundown web", NULL, NULL},
    {"set", "NAME", "Change its target, rate or events", "set web -F 999 --off-cpu",
     OPTIONS({"no-off-cpu", OPTION_NO_OFF_CPU, NULL, 0, "Stop recording where threads wait", 2},
             {"no-async", OPTION_NO_ASYNC, NULL, 0, "Stop recording async tasks", 2}),
     &record_settings_parser},
    {"stream", "NAME", "Write its live trace to standard output",
     "stream web -d 10s | ringside report -",
     OPTIONS({"duration", 'd', "DURATION", 0, "Else until the recording ends, or Ctrl-C", 0},
             {"output", 'o', "FILE", 0, "Write it to a file instead", 0}),
     NULL},
    {"save", "NAME", "Write what its flight recorder holds", "save web --last 30s -o slow.trace",
     OPTIONS({"last", OPTION_LAST, "DURATION", 0, "Only this much of the past", 0},
             {"output", 'o', "FILE", 0,
              "The trace, or an export such as slow.html; - is standard output", 0}),
     NULL},
    {"suspend", "-p PID", "Hold every thread of a process", "suspend -p 1234 -d 10s",
     OPTIONS(PID_OPTION,
             {"duration", 'd', "DURATION", 0, "The lease, after which it is resumed (30s)", 0}),
     NULL},
    {"resume", "-p PID", "Let it go", "resume -p 1234", OPTIONS(PID_OPTION), NULL},
    {"snapshot", "-p PID", "Show what its threads are doing", "snapshot -p 1234",
     OPTIONS(PID_OPTION, JSON_OPTION), NULL},
    {"detach", "", "Close every recording, and leave the kernel", "detach",
     OPTIONS({"expect", OPTION_EXPECT, "DURATION", 0,
              "How long to wait before the first look at the CPUs", 0}),
     NULL},
    {"attach", "", "Load the BPF programs again", "attach", NULL, NULL},
    {"status", "", "Show the daemon and its recordings", "status --json", OPTIONS(JSON_OPTION),
     NULL},
    {"quit", "", "Close everything, and end the daemon", "quit", NULL, NULL},
};

struct parsing {
    struct ctl_options *options;
    const struct verb *verb;
    int verb_at;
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
        if (verb->child)
            state->child_inputs[1] = verb->child == &start_options_parser ? (void *)&options->start
                                                                          : &options->start.record;
        break;
    case ARGP_KEY_ARG:
        if (options->name || strcmp(verb->arguments, "NAME") != 0 ||
            (state->quoted && state->next > state->quoted))
            return ARGP_ERR_UNKNOWN;
        if (record_options_continue_pids(&options->start.record, argument, state))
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
    case OPTION_JSON:
        options->json = true;
        break;
    case OPTION_NO_ASYNC:
        options->no_async = true;
        break;
    case OPTION_NO_OFF_CPU:
        options->no_off_cpu = true;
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

static void parse_from_verb(struct parsing *parsing, int argc, char **argv)
{
    const struct verb *verb = parsing->verb;
    bool starts = verb->child == &start_options_parser;
    CLEANUP(buffer_deinit) struct buffer doc = {0};
    buffer_printf(&doc, "%s.\v%sExample:\n  sudo ringside ctl %s", verb->purpose,
                  starts ? "The trace is NAME.trace unless -o or --keep is given. --memory is this "
                           "recording's part of the "
                           "daemon's budget. With `-- COMMAND`, ctl becomes the command.\n\n"
                         : "",
                  verb->example);
    const struct argp parser = {.options = verb->options,
                                .parser = parse_verb_option,
                                .args_doc = *verb->arguments ? verb->arguments : NULL,
                                .doc = buffer_text(&doc),
                                .children = (const struct argp_child[]){
                                    {.argp = &common_parser}, {.argp = verb->child}, {0}}};
    static char name[32];
    snprintf(name, sizeof(name), "ctl %s", verb->name);
    argv[0] = name;
    cli_parse(&parser, argc, argv, parsing);
}

static json_t *changes(struct ctl_options *options)
{
    json_t *settings = start_options_settings(&options->start.record);
    if (options->no_off_cpu && json_object_get(settings, "off_cpu"))
        cli_usage_error("give only one of --off-cpu and --no-off-cpu");
    if (options->no_off_cpu)
        json_object_set_new(settings, "off_cpu", json_false());
    if (options->no_async && json_object_get(settings, "async"))
        cli_usage_error("give only one of --async and --no-async");
    if (options->no_async)
        json_object_set_new(settings, "async", json_false());
    if (json_object_size(settings) == 0)
        cli_usage_error("nothing to change; see `ringside ctl set --help`");
    return settings;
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

static void check_outputs(const struct ctl_options *options)
{
    const char *recorded = options->start.record.output;
    if (recorded && names_our_descriptor(recorded))
        cli_usage_error("the daemon cannot reach your %s; use `ringside ctl stream %s`", recorded,
                        options->name);
    if (options->output && strcmp(options->output, "-") == 0)
        cli_refuse_terminal();
}

static void complete(struct ctl_options *options, const struct verb *verb)
{
    struct error error;
    if (strcmp(verb->arguments, "NAME") == 0 && !options->name)
        cli_usage_error("%s needs the recording's name, as in `ringside ctl %s`", verb->name,
                        verb->example);
    if (options->name && settings_check_name(options->name, &error))
        cli_usage_error("%s", error.text);
    if (strcmp(verb->arguments, "-p PID") == 0 && !json_object_get(options->request, "pid"))
        cli_usage_error("%s needs a process; give -p PID", verb->name);
    if (strcmp(verb->name, "save") == 0 && !options->output)
        cli_usage_error("save needs a file; give -o FILE");
    if (strcmp(verb->name, "stream") == 0 && !options->output)
        options->output = "-";
    check_outputs(options);
    const struct engine_options *sizes = &options->start.record.engine;
    if (sizes->ring_size)
        cli_usage_error("all recordings share the rings; give --ring-size to `ringside daemon`");
    if (sizes->no_runtimes)
        cli_usage_error(
            "all recordings share the runtimes; give --no-runtimes to `ringside daemon`");

    options->verb = verb->name;
    json_object_set_new(options->request, "verb", json_string(verb->name));
    if (options->name)
        json_object_set_new(options->request, "name", json_string(options->name));
    if (verb->child)
        json_object_set_new(options->request, "options",
                            verb->child == &start_options_parser
                                ? start_options_json(&options->start, options->name, sizes->memory)
                                : changes(options));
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
    start_options_deinit(&options->start);
}
