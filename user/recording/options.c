#include "recording/options.h"

#include <errno.h>

#include "base/cleanup.h"
#include "control/option_apply.h"
#include "control/option_values.h"
#include "sources/options.h"

static const char one_target[] = "give only one of -p, -t, --cgroup and -a";

static const struct option_spec target_specs[] = {
    {
        TARGET_PID_WORDS,
        .section = OPTION_SECTION_TARGET,
        .key = "pids",
        .type = OPTION_TYPE_PIDS,
        .conflict = one_target,
        OPTION_FIELD(struct target_settings, pids),
        .changeable = true,
    },
    {
        TARGET_TID_WORDS,
        .section = OPTION_SECTION_TARGET,
        .key = "tids",
        .type = OPTION_TYPE_PIDS,
        .of_threads = true,
        .conflict = one_target,
        OPTION_FIELD(struct target_settings, tids),
        .changeable = true,
    },
    {
        TARGET_NO_INHERIT_WORDS,
        .section = OPTION_SECTION_TARGET,
        .key = "no_inherit",
        .type = OPTION_TYPE_FLAG,
        OPTION_FIELD(struct target_settings, no_inherit),
        .changeable = true,
    },
    {
        TARGET_CGROUP_WORDS,
        .section = OPTION_SECTION_TARGET,
        .key = "cgroup",
        .type = OPTION_TYPE_PATH_OR_NAME,
        .conflict = one_target,
        .once = true,
        OPTION_FIELD(struct target_settings, cgroup),
        .changeable = true,
    },
    {
        TARGET_ALL_WORDS,
        .section = OPTION_SECTION_TARGET,
        .key = "all",
        .type = OPTION_TYPE_FLAG,
        .conflict = one_target,
        .once = true,
        OPTION_FIELD(struct target_settings, all),
        .changeable = true,
    },
    {
        .key = "command",
        .type = OPTION_TYPE_TEXT,
        .conflict = one_target,
        .once = true,
        OPTION_FIELD(struct target_settings, command),
        .changeable = true,
    },
    {0},
};

static int finish_target(void *settings, struct error *error)
{
    struct target_settings *target = settings;
    if (target->no_inherit && !target->pids.pids.count && !target->tids.pids.count &&
        !target->command)
        return error_set(error, -EINVAL, "--no-inherit goes with -p or a command");
    if (target->tids.pids.count > RS_SLOT_THREADS)
        return error_set(error, -EINVAL, "-t takes at most %d threads; -p takes all of a process's",
                         RS_SLOT_THREADS);
    struct buffer *description = &target->description;
    array_for_each(tid, &target->tids.pids)
        buffer_printf(description, "%s%d", description->size ? "," : "thread ", *tid);
    array_for_each(pid, &target->pids.pids)
        buffer_printf(description, "%s%d", description->size ? "," : "process ", *pid);
    if (target->command)
        buffer_put_text(description, target->command);
    if (target->cgroup)
        buffer_printf(description, "cgroup %s", target->cgroup);
    if (target->all)
        buffer_put_text(description, "all processes");
    description->size = MIN(description->size, TARGET_MAX_DESCRIPTION);
    return description->failed ? option_no_memory(error) : 0;
}

static const struct option_table target_table = {
    .size = sizeof(struct target_settings),
    .specs = target_specs,
    .finish = finish_target,
};

void target_settings_deinit(struct target_settings *settings)
{
    pid_list_deinit(&settings->pids);
    pid_list_deinit(&settings->tids);
    buffer_deinit(&settings->description);
    *settings = (struct target_settings){0};
}

bool target_settings_are_set(const struct target_settings *settings)
{
    return settings->pids.pids.count || settings->tids.pids.count || settings->command ||
           settings->cgroup || settings->all;
}

int recording_settings_require_target(struct recording_settings *settings, struct error *error)
{
    if (target_settings_are_set(&settings->target))
        return 0;
    if (!settings->slot.narrowing.has_user && !settings->slot.narrowing.has_cpus)
        return error_set(error, -EINVAL,
                         "nothing to record; give `-- COMMAND`, -p PID, --cgroup PATH or -a");
    settings->target.all = true;
    return finish_target(&settings->target, error);
}

struct target_options target_settings_options(const struct target_settings *settings,
                                              const pid_t *command)
{
    if (settings->all)
        return (struct target_options){.scope = RS_SCOPE_ALL};
    if (settings->cgroup)
        return (struct target_options){.scope = RS_SCOPE_CGROUP, .cgroup = settings->cgroup};
    if (settings->command)
        return (struct target_options){.scope = RS_SCOPE_COMMAND,
                                       .pids = command,
                                       .pid_count = 1,
                                       .no_inherit = settings->no_inherit};
    const struct pid_list *ids = settings->tids.pids.count ? &settings->tids : &settings->pids;
    return (struct target_options){.scope = RS_SCOPE_PROCESSES,
                                   .pids = ids->pids.items,
                                   .pid_count = ids->pids.count,
                                   .are_threads = ids == &settings->tids,
                                   .no_inherit = settings->no_inherit};
}

bool target_is_given(const json_t *options)
{
    for (EACH_OPTION(option, &narrowing_option_table))
        if (json_object_get(options, option.spec->key))
            return true;
    return options_count_rivals(&target_table, one_target, options);
}

void slot_options_aim(struct slot_options *options, struct target *target, const char *description)
{
    CLEANUP(buffer_deinit) struct buffer narrowing = {0};
    narrowing_put_words(&options->narrowing, &narrowing);
    options->target = target;
    snprintf(options->description, sizeof(options->description), "%s%s", description,
             buffer_text(&narrowing));
}

const char *unwind_mode_name(unsigned mode)
{
    static const char *const names[] = {
        [RS_UNWIND_AUTO] = "auto", [RS_UNWIND_USER] = "user", [RS_UNWIND_FP] = "fp"};
    return mode < COUNT_OF(names) ? names[mode] : NULL;
}

static int parse_unwind(void *settings, const char *text, struct error *error)
{
    struct slot_options *slot = settings;
    for (unsigned mode = 0; unwind_mode_name(mode); mode++) {
        if (strcmp(text, unwind_mode_name(mode)) == 0) {
            slot->unwind = mode;
            return 0;
        }
    }
    return error_set(error, -EINVAL, "--unwind takes auto, user or fp, not '%s'", text);
}

static struct option_value get_unwind(const void *settings, unsigned item __attribute__((unused)))
{
    const struct slot_options *slot = settings;
    return (struct option_value){.text = unwind_mode_name(slot->unwind)};
}

static const struct option_spec slot_specs[] = {
    {
        .name = "unwind",
        .argument = "MODE",
        .help = "auto (default): in the kernel, finished in user space; user: always from a copy "
                "of the stack; fp: frame pointers only",
        .key = "unwind",
        .type = OPTION_TYPE_TEXT,
        .parse = parse_unwind,
        .get = get_unwind,
        .changeable = true,
        .in_status = true,
        .trace_field = "unwind",
    },
    {0},
};

static const struct option_table slot_table = {
    .size = sizeof(struct slot_options),
    .specs = slot_specs,
    .children = OPTION_CHILDREN({&narrowing_option_table, offsetof(struct slot_options, narrowing)},
                                {&source_option_table, offsetof(struct slot_options, sources)}),
};

#define AS_TEXT(value) trace_text((value).text)
#define AS_UINT(value) (value).number
#define AS_FLAG(value) ((value).number != 0)
#define SET_IF_NAMED(settings, kind, name) \
    if (strcmp(field, #name) == 0)         \
        (settings)->name = AS_##kind(value);

static void set_trace_field(struct trace_settings *settings, const char *field,
                            struct option_value value)
{
    TRACE_SETTINGS_FIELDS(SET_IF_NAMED, settings)
}

struct trace_settings slot_options_describe(const struct slot_options *options)
{
    struct trace_settings settings = {.target = trace_text(options->description)};
    for (EACH_OPTION(option, &slot_table))
        if (option.spec->trace_field)
            set_trace_field(&settings, option.spec->trace_field, option_get(option, options, 0));
    return settings;
}

static const struct option_spec recording_specs[] = {
    {
        .name = "duration",
        .letter = 'd',
        .argument = "DURATION",
        .help = "Such as 0.6, 500ms, 30s or 5m; else until the targets end, or it is stopped",
        .key = "duration",
        .type = OPTION_TYPE_DURATION,
        .lowest = 1,
        .highest = 1ull << 62,
        OPTION_FIELD(struct recording_settings, duration),
    },
    {
        .name = "delay",
        .letter = 'D',
        .argument = "DURATION",
        .help = "Take no samples for this long at first; a bare number is in milliseconds",
        .key = "delay",
        .type = OPTION_TYPE_DURATION,
        .counts_ms = true,
        OPTION_FIELD(struct recording_settings, delay),
        .changeable = true,
    },
    {
        .key = "while_command",
        .type = OPTION_TYPE_FLAG,
        OPTION_FIELD(struct recording_settings, is_timed_by_command),
    },
    {
        .name = "output",
        .letter = 'o',
        .argument = "FILE",
        .help = "Where the trace goes; see below",
        .key = "output",
        .type = OPTION_TYPE_PATH,
        OPTION_FIELD(struct recording_settings, output),
    },
    {
        .name = "memory",
        .argument = "SIZE",
        .help = "The memory budget; see below",
        .key = "memory",
        .type = OPTION_TYPE_SIZE,
        .lowest = 1,
        OPTION_FIELD(struct recording_settings, memory),
        .in_status = true,
    },
    {0},
};

const struct option_table recording_option_table = {
    .size = sizeof(struct recording_settings),
    .specs = recording_specs,
    .children = OPTION_CHILDREN({&target_table, offsetof(struct recording_settings, target)},
                                {&slot_table, offsetof(struct recording_settings, slot)}),
};
