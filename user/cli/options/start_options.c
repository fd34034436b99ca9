#include "cli/options/start_options.h"

#include "base/cleanup.h"
#include "cli/cli.h"
#include "control/option_apply.h"
#include "export/export.h"

/* Takes over the value, which is NULL if there was no memory for it. */
static void put(json_t *given, const char *key, json_t *value)
{
    if (json_object_set_new(given, key, value))
        cli_out_of_memory();
}

/* The daemon has another working folder than we do. */
static void put_absolute(struct buffer *out, const char *path)
{
    AUTO_FREE char *here = *path == '/' ? NULL : realpath(".", NULL);
    if (!*path || (*path != '/' && !here))
        cli_usage_error("cannot tell where '%s' is; give an absolute path", path);
    if (here && strcmp(path, ".") == 0)
        buffer_put_text(out, here);
    else
        buffer_printf(out, "%s%s%s", here ? here : "", here && here[1] ? "/" : "", path);
}

static bool is_path(const struct option_spec *spec, const char *text)
{
    return spec->type == OPTION_TYPE_PATH ||
           (spec->type == OPTION_TYPE_PATH_OR_NAME && access(text, F_OK) == 0);
}

/* Makes paths absolute, and all text UTF-8. */
static void make_sendable(json_t *given)
{
    const char *command = json_string_value(json_object_get(given, "command"));
    if (command)
        put(given, "command", control_text(command));
    for (EACH_OPTION(option, &job_option_table)) {
        const char *text = json_string_value(json_object_get(given, option.spec->key));
        if (!text)
            continue;
        CLEANUP(buffer_deinit) struct buffer whole = {0};
        if (is_path(option.spec, text))
            put_absolute(&whole, text);
        else
            buffer_put_text(&whole, text);
        const char *sent = buffer_text(&whole);
        if (whole.failed)
            cli_out_of_memory();
        if (json_object_set_new(given, option.spec->key, json_string(sent)))
            cli_usage_error("the daemon takes only paths that are UTF-8, which '%s' is not", sent);
    }
}

static void complete_output(json_t *given, const char *name)
{
    const char *output = json_string_value(json_object_get(given, "output"));
    bool rotates = json_object_get(given, "rotate") || json_object_get(given, "rotate_size");
    bool keeps = json_object_get(given, "keep");
    struct error none;
    if (output && strcmp(output, "-") == 0)
        cli_usage_error("the daemon has no standard output of yours; use `ringside ctl stream %s`",
                        name);
    if (output && !rotates && export_format_of_file(output, &none))
        cli_usage_error("the daemon writes traces; make %s from one with `ringside export`",
                        output);
    if (!output && (rotates || !keeps))
        put(given, "output", json_sprintf("%s%s", name, rotates ? "" : ".trace"));
    if (keeps && !json_object_get(given, "save_dir"))
        put(given, "save_dir", json_string("."));
}

enum rs_unwind start_options_complete(json_t *given, const char *name)
{
    complete_output(given, name);
    struct user_file_owner owner = user_file_sudo_user();
    if (owner.uid != USER_FILE_OURS.uid) {
        put(given, "uid", json_integer(owner.uid));
        put(given, "gid", json_integer(owner.gid));
    }
    make_sendable(given);
    CLEANUP(job_settings_deinit) struct job_settings settings;
    struct error error;
    cli_check_usage(job_settings_init(&settings, given, &error), &error);
    return settings.recording.slot.unwind;
}

void start_options_complete_change(json_t *given)
{
    if (json_object_size(given) == 0)
        cli_usage_error("nothing to change; see `ringside ctl set --help`");
    make_sendable(given);
    /* Only the daemon knows the recording's settings, so the defaults stand in for them. */
    struct job_settings defaults;
    options_init(&job_option_table, &defaults);
    CLEANUP(job_settings_deinit) struct job_settings settings;
    struct error error;
    cli_check_usage(job_settings_init_changed(&settings, &defaults, given, &error), &error);
}
