#include "daemon/settings.h"

#include <errno.h>

#include "control/option_apply.h"

#define MAX_NAME 64
#define MIN_MEMORY MIB

/*
 * Below the `lowest` of a limit that deletes, a client has taken nanoseconds or bytes for a larger
 * unit, and would lose everything.
 */
static const struct option_spec specs[] = {
    {
        .name = "rotate",
        .argument = "DURATION",
        .help = "A new file this often",
        .section = OPTION_SECTION_ROTATION,
        .key = "rotate",
        .type = OPTION_TYPE_DURATION,
        .lowest = 100 * NS_PER_MS,
        .lowest_text = "100ms",
        OPTION_FIELD(struct job_settings, rotate),
    },
    {
        .name = "rotate-size",
        .argument = "SIZE",
        .help = "A new file at this size",
        .section = OPTION_SECTION_ROTATION,
        .key = "rotate_size",
        .type = OPTION_TYPE_SIZE,
        .lowest = 1,
        OPTION_FIELD(struct job_settings, rotate_size),
    },
    {
        .name = "retain",
        .argument = "DURATION",
        .help = "Delete its files when they are older, such as 7d",
        .section = OPTION_SECTION_ROTATION,
        .key = "retain",
        .type = OPTION_TYPE_DURATION,
        .lowest = NS_PER_SECOND,
        .lowest_text = "1s",
        .deletes = true,
        OPTION_FIELD(struct job_settings, retention.age),
    },
    {
        .name = "retain-size",
        .argument = "SIZE",
        .help = "Delete the oldest while they take more, such as 2G",
        .section = OPTION_SECTION_ROTATION,
        .key = "retain_size",
        .type = OPTION_TYPE_SIZE,
        .lowest = KIB,
        .lowest_text = "1K",
        .deletes = true,
        OPTION_FIELD(struct job_settings, retention.size),
    },
    {
        .name = "keep",
        .argument = "DURATION",
        .help = "Hold this much of the past in memory, for `ctl save`",
        .section = OPTION_SECTION_FLIGHT,
        .key = "keep",
        .type = OPTION_TYPE_DURATION,
        .lowest = 100 * NS_PER_MS,
        .lowest_text = "100ms",
        .deletes = true,
        OPTION_FIELD(struct job_settings, keep),
    },
    {
        .name = "save-dir",
        .argument = "FOLDER",
        .help = "Where it saves by itself (this folder)",
        .section = OPTION_SECTION_FLIGHT,
        .key = "save_dir",
        .type = OPTION_TYPE_PATH,
        OPTION_FIELD(struct job_settings, save_dir),
    },
    {
        .name = "no-save-on-signal",
        .help = "Do not save when a target dies of a signal",
        .section = OPTION_SECTION_FLIGHT,
        .key = "save_on_signal",
        .type = OPTION_TYPE_FLAG,
        .initial = true,
        .negative = true,
        OPTION_FIELD(struct job_settings, triggers.deaths),
    },
    {
        .name = "save-above",
        .argument = "PERCENT",
        .help = "Save when a process stays above this share of one CPU",
        .section = OPTION_SECTION_FLIGHT,
        .key = "save_above",
        .type = OPTION_TYPE_PERCENT,
        .lowest = 1,
        .highest = 1000000,
        OPTION_FIELD(struct job_settings, triggers.busy_percent),
    },
    {
        .name = "save-after",
        .argument = "DURATION",
        .help = "How long it must stay there (10s)",
        .section = OPTION_SECTION_FLIGHT,
        .key = "save_after",
        .type = OPTION_TYPE_DURATION,
        .highest = INT64_MAX,
        .initial = 10 * NS_PER_SECOND,
        OPTION_FIELD(struct job_settings, triggers.busy_for),
    },
    {
        .name = "cool-down",
        .argument = "DURATION",
        .help = "At most one such save in this time (5m)",
        .section = OPTION_SECTION_FLIGHT,
        .key = "cool_down",
        .type = OPTION_TYPE_DURATION,
        .highest = INT64_MAX,
        .initial = 300 * NS_PER_SECOND,
        OPTION_FIELD(struct job_settings, cool_down),
    },
    {
        .key = "uid",
        .type = OPTION_TYPE_INTEGER,
        .highest = UINT32_MAX,
        OPTION_FIELD(struct job_settings, owner.uid),
    },
    {
        .key = "gid",
        .type = OPTION_TYPE_INTEGER,
        .highest = UINT32_MAX,
        OPTION_FIELD(struct job_settings, owner.gid),
    },
    {0},
};

const struct option_table job_option_table = {
    .size = sizeof(struct job_settings),
    .specs = specs,
    .children =
        OPTION_CHILDREN({&recording_option_table, offsetof(struct job_settings, recording)}),
};

/* The daemon's working folder is not its client's. */
static int check_paths(const json_t *options, struct error *error)
{
    for (EACH_OPTION(option, &job_option_table)) {
        const char *path = json_string_value(json_object_get(options, option.spec->key));
        if (option.spec->type == OPTION_TYPE_PATH && path && *path != '/')
            return error_set(error, -EINVAL, "'%s' must be an absolute path", option.spec->key);
    }
    return 0;
}

static int check_outputs(const struct job_settings *settings, struct error *error)
{
    bool rotates = job_settings_rotate(settings);
    if (settings->recording.memory && settings->recording.memory < MIN_MEMORY)
        return error_set(error, -EINVAL, "a recording's --memory must be at least 1M");
    if (rotates && !settings->recording.output)
        return error_set(error, -EINVAL, "rotation needs a folder; give -o");
    if ((settings->retention.age || settings->retention.size) && !rotates && !settings->save_dir)
        return error_set(error, -EINVAL,
                         "--retain and --retain-size need --rotate, --rotate-size or --keep");
    if ((settings->save_dir && !settings->keep) ||
        (settings->triggers.busy_percent && !settings->save_dir))
        return error_set(error, -EINVAL, "saving needs --keep, and a folder to save in");
    return 0;
}

int job_settings_init(struct job_settings *settings, json_t *options, struct error *error)
{
    options_init(&job_option_table, settings);
    settings->owner = USER_FILE_OURS;
    int status = options_apply(&job_option_table, OPTIONS_ALL, options, settings, error);
    if (status)
        return status;
    if (!settings->save_dir)
        settings->triggers.deaths = false;
    status = check_paths(options, error);
    if (status)
        return status;
    status = check_outputs(settings, error);
    if (status)
        return status;
    return recording_settings_require_target(&settings->recording, error);
}

int job_settings_init_changed(struct job_settings *settings, const struct job_settings *current,
                              json_t *options, struct error *error)
{
    *settings = *current;
    settings->recording.target = (struct target_settings){0};
    settings->recording.delay = 0;
    int status = options_apply(&job_option_table, OPTIONS_CHANGEABLE, options, settings, error);
    if (status)
        return status;
    return check_paths(options, error);
}

void job_settings_deinit(struct job_settings *settings)
{
    target_settings_deinit(&settings->recording.target);
}

int job_check_name(const char *name, struct error *error)
{
    size_t length =
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    if (length == 0 || length > MAX_NAME || name[length] || *name == '-')
        return error_set(error, -EINVAL,
                         "a name has 1 to %d letters, digits, - and _, and does not start with -",
                         MAX_NAME);
    return 0;
}
