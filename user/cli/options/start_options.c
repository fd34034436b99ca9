#include "cli/options/start_options.h"

#include "async/groups.h"
#include "base/cleanup.h"
#include "cli/cli.h"
#include "daemon/settings.h"
#include "export/export.h"

enum {
    OPTION_ROTATE = 0x200,
    OPTION_ROTATE_SIZE,
    OPTION_RETAIN,
    OPTION_RETAIN_SIZE,
    OPTION_KEEP,
    OPTION_SAVE_DIR,
    OPTION_NO_SAVE_ON_SIGNAL,
    OPTION_SAVE_ABOVE,
    OPTION_SAVE_AFTER,
    OPTION_COOL_DOWN,
};

static const struct argp_option option_list[] = {
    {NULL, 0, NULL, 0, "Rotation, with -o as a folder:", 3},
    {"rotate", OPTION_ROTATE, "DURATION", 0, "A new file this often", 3},
    {"rotate-size", OPTION_ROTATE_SIZE, "SIZE", 0, "A new file at this size", 3},
    {"retain", OPTION_RETAIN, "DURATION", 0, "Delete its files when they are older, such as 7d", 3},
    {"retain-size", OPTION_RETAIN_SIZE, "SIZE", 0,
     "Delete the oldest while they take more, such as 2G", 3},
    {NULL, 0, NULL, 0, "The flight recorder:", 4},
    {"keep", OPTION_KEEP, "DURATION", 0, "Hold this much of the past in memory, for `ctl save`", 4},
    {"save-dir", OPTION_SAVE_DIR, "FOLDER", 0, "Where it saves by itself (this folder)", 4},
    {"no-save-on-signal", OPTION_NO_SAVE_ON_SIGNAL, NULL, 0,
     "Do not save when a target dies of a signal", 4},
    {"save-above", OPTION_SAVE_ABOVE, "PERCENT", 0,
     "Save when a process stays above this share of one CPU", 4},
    {"save-after", OPTION_SAVE_AFTER, "DURATION", 0, "How long it must stay there (10s)", 4},
    {"cool-down", OPTION_COOL_DOWN, "DURATION", 0, "At most one such save in this time (5m)", 4},
    {0},
};

static uint64_t parse_percent(const char *text)
{
    AUTO_FREE char *number = strndup(text, strlen(text) - (*text && text[strlen(text) - 1] == '%'));
    return cli_count("--save-above", number ? number : text, 1, 1000000);
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct start_options *options = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->record;
        options->given = json_object();
        break;
    case OPTION_ROTATE:
        control_put_number(options->given, "rotate", cli_positive_duration("--rotate", argument));
        break;
    case OPTION_ROTATE_SIZE:
        control_put_number(options->given, "rotate_size", cli_size("--rotate-size", argument));
        break;
    case OPTION_RETAIN:
        control_put_number(options->given, "retain", cli_duration_with_unit("--retain", argument));
        break;
    case OPTION_RETAIN_SIZE:
        control_put_number(options->given, "retain_size",
                           cli_size_with_unit("--retain-size", argument));
        break;
    case OPTION_KEEP:
        control_put_number(options->given, "keep", cli_duration_with_unit("--keep", argument));
        break;
    case OPTION_SAVE_DIR:
        options->save_dir = argument;
        break;
    case OPTION_NO_SAVE_ON_SIGNAL:
        json_object_set_new(options->given, "save_on_signal", json_false());
        break;
    case OPTION_SAVE_ABOVE:
        control_put_number(options->given, "save_above", parse_percent(argument));
        break;
    case OPTION_SAVE_AFTER:
        control_put_number(options->given, "save_after", cli_duration("--save-after", argument));
        break;
    case OPTION_COOL_DOWN:
        control_put_number(options->given, "cool_down", cli_duration("--cool-down", argument));
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

const struct argp start_options_parser = {
    .options = option_list,
    .parser = parse_option,
    .children = (const struct argp_child[]){{.argp = &record_options_parser}, {0}},
};

static void put_text(json_t *object, const char *name, const char *text)
{
    if (json_object_set_new(object, name, json_string(text)))
        cli_usage_error("the daemon takes only paths that are UTF-8, which '%s' is not", text);
}

/* The daemon has another folder than we do. */
static void put_path(json_t *object, const char *name, const char *path)
{
    AUTO_FREE char *here = *path == '/' ? NULL : realpath(".", NULL);
    if (!*path || (*path != '/' && !here))
        cli_usage_error("cannot tell where '%s' is; give an absolute path", path);
    CLEANUP(buffer_deinit) struct buffer whole = {0};
    if (here && strcmp(path, ".") == 0)
        buffer_put_text(&whole, here);
    else
        buffer_printf(&whole, "%s%s%s", here ? here : "", here && here[1] ? "/" : "", path);
    put_text(object, name, buffer_text(&whole));
}

static void put_target(json_t *object, struct record_options *options)
{
    if (options->no_inherit)
        json_object_set_new(object, "no_inherit", json_true());
    if (options->scope == RS_SCOPE_ALL) {
        json_object_set_new(object, "all", json_true());
    } else if (options->scope == RS_SCOPE_COMMAND) {
        json_object_set_new(object, "command", control_text(buffer_text(&options->description)));
    } else if (options->scope == RS_SCOPE_CGROUP) {
        /* Else it is a name as /proc gives it, which the daemon looks for under the mounts. */
        (access(options->cgroup, F_OK) == 0 ? put_path : put_text)(object, "cgroup",
                                                                   options->cgroup);
    } else {
        json_t *pids = json_array();
        array_for_each(pid, &options->pids.pids)
            json_array_append_new(pids, json_integer(*pid));
        json_object_set_new(object, "pids", pids);
    }
}

json_t *start_options_settings(struct record_options *options)
{
    record_options_check(options);
    json_t *object = json_object();
    if (options->has_target)
        put_target(object, options);
    if (options->sampling.kind)
        put_text(object, "event", options->sampling.kind->name);
    if (options->sampling.frequency)
        control_put_number(object, "frequency", options->sampling.frequency);
    if (options->sampling.period)
        control_put_number(object, "period", options->sampling.period);
    if (options->has_unwind)
        put_text(object, "unwind", slot_unwind_name(options->unwind));
    if (options->engine.waits)
        json_object_set_new(object, "off_cpu", json_true());
    if (options->async)
        json_object_set_new(object, "async", json_true());
    if (options->async_groups)
        put_text(object, "async_events", async_groups_text(options->async_groups));
    return object;
}

static void put_output(json_t *object, const char *output, const char *name)
{
    bool rotates = json_object_get(object, "rotate") || json_object_get(object, "rotate_size");
    struct error none;
    if (output && strcmp(output, "-") == 0)
        cli_usage_error("the daemon has no standard output of yours; use `ringside ctl stream %s`",
                        name);
    if (output && !rotates && export_format_of_file(output, &none))
        cli_usage_error("the daemon writes traces; make %s from one with `ringside export`",
                        output);
    CLEANUP(buffer_deinit) struct buffer usual = {0};
    buffer_printf(&usual, "%s%s", name, rotates ? "" : ".trace");
    if (output || rotates || !json_object_get(object, "keep"))
        put_path(object, "output", output ? output : buffer_text(&usual));
}

/* By the daemon's own rules, so that wrong usage is found before it is asked. */
static void check(json_t *object)
{
    CLEANUP(settings_deinit) struct settings settings = {0};
    struct plan plan;
    struct error error;
    if (settings_parse(&settings, &plan, object, getpid(), &error))
        cli_usage_error("%s", strchr(error.text, ' ') + 1);
}

json_t *start_options_json(struct start_options *options, const char *name, uint64_t memory)
{
    json_t *object = start_options_settings(&options->record);
    json_object_update(object, options->given);
    put_output(object, options->record.output, name);
    if (options->save_dir || json_object_get(object, "keep"))
        put_path(object, "save_dir", options->save_dir ? options->save_dir : ".");
    if (options->record.duration)
        control_put_number(object, "duration", options->record.duration);
    if (memory)
        control_put_number(object, "memory", memory);
    struct user_file_owner owner = user_file_sudo_user();
    if (owner.uid != USER_FILE_OURS.uid) {
        control_put_number(object, "uid", owner.uid);
        control_put_number(object, "gid", owner.gid);
    }
    check(object);
    return object;
}

void start_options_deinit(struct start_options *options)
{
    record_options_deinit(&options->record);
    json_decref(options->given);
}
