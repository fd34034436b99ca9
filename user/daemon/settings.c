#include "daemon/settings.h"

#include <errno.h>
#include <inttypes.h>

#include "async/groups.h"
#include "control/fields.h"

#define MAX_NAME 64
#define MAX_DESCRIPTION 1000
#define MIN_ROTATE_NS (100 * NS_PER_MS)
#define MIN_MEMORY MIB
/* Below these, a client has taken nanoseconds or bytes for a larger unit, and would lose it all. */
#define MIN_RETAIN_NS NS_PER_SECOND
#define MIN_RETAIN_SIZE KIB
#define MIN_KEEP_NS (100 * NS_PER_MS)
#define MAX_PERCENT 1000000
#define DEFAULT_SAVE_AFTER_NS (10 * NS_PER_SECOND)
#define DEFAULT_COOL_DOWN_NS (300 * NS_PER_SECOND)

static void set_scope(struct settings *settings, struct fields *fields, enum rs_scope scope)
{
    if (settings->has_target)
        fields_fail(fields, "give only one of a command, -p, --cgroup and -a");
    settings->has_target = true;
    settings->scope = scope;
}

static void add_pid(struct settings *settings, struct fields *fields, json_int_t pid)
{
    if (pid < 1 || pid > INT32_MAX || array_push(&settings->pids.pids, (pid_t)pid))
        fields_fail(fields, "the target must be processes that the daemon can see");
}

static void take_target(struct settings *settings, struct fields *fields, pid_t peer)
{
    const json_t *pids = fields_take(fields, "pids", JSON_ARRAY);
    if (pids)
        set_scope(settings, fields, RS_SCOPE_PROCESSES);
    for (size_t i = 0; pids && (i == 0 || i < json_array_size(pids)); i++) {
        json_int_t pid = json_integer_value(json_array_get(pids, i));
        add_pid(settings, fields, pid);
        buffer_printf(&settings->description, "%s%lld", i ? "," : "process ", pid);
    }
    const char *command = fields_text(fields, "command");
    if (command) {
        set_scope(settings, fields, RS_SCOPE_PROCESSES);
        add_pid(settings, fields, peer);
        buffer_put_text(&settings->description, command);
    }
    settings->cgroup = fields_text(fields, "cgroup");
    if (settings->cgroup) {
        set_scope(settings, fields, RS_SCOPE_CGROUP);
        buffer_printf(&settings->description, "cgroup %s", settings->cgroup);
    }
    if (fields_flag(fields, "all", false)) {
        set_scope(settings, fields, RS_SCOPE_ALL);
        buffer_put_text(&settings->description, "all processes");
    }
    settings->no_inherit = fields_flag(fields, "no_inherit", false);
    if (settings->no_inherit && !pids && !command)
        fields_fail(fields, "--no-inherit goes with -p or a command");
    settings->description.size = MIN(settings->description.size, MAX_DESCRIPTION);
}

static void take_sampling(struct settings *settings, struct fields *fields)
{
    struct perf_sampling *sampling = &settings->sampling;
    const struct perf_kind *before = sampling->kind;
    struct error unknown;
    const char *event = fields_text(fields, "event");
    if (event && !(sampling->kind = perf_find_kind(event, &unknown)))
        fields_fail(fields, "%s", unknown.text);
    uint64_t frequency = fields_number(fields, "frequency", 1, PERF_MAX_FREQUENCY, 0);
    uint64_t period = fields_number(fields, "period", 1, INT64_MAX, 0);
    if (frequency && period)
        fields_fail(fields, "give only one of -F and -c");
    /* A count of one event says nothing about another. */
    if (frequency || period || (sampling->kind != before && sampling->period))
        *sampling = (struct perf_sampling){sampling->kind, frequency, period};
    perf_complete(sampling);

    const char *unwind = fields_text(fields, "unwind");
    if (unwind && slot_find_unwind(unwind, &settings->unwind))
        fields_fail(fields, "--unwind takes auto, user or fp");
    settings->waits = fields_flag(fields, "off_cpu", settings->waits);
    settings->async = fields_flag(fields, "async", settings->async);
    const char *groups = fields_text(fields, "async_events");
    if (groups && async_groups_parse(groups, &settings->async_groups))
        fields_fail(fields, ASYNC_GROUPS_HINT);
    if (settings->waits && !perf_is_clock(sampling->kind))
        fields_fail(fields, "--off-cpu measures time, so it goes only with -e cpu-clock");
}

static void take_plan(struct plan *plan, struct fields *fields)
{
    *plan = (struct plan){0};
    plan->duration = fields_amount_or_text(fields, "duration", text_read_duration);
    plan->memory = fields_amount_or_text(fields, "memory", text_read_size);
    plan->output = fields_path(fields, "output");
    plan->owner.uid = (uid_t)fields_number(fields, "uid", 0, UINT32_MAX, USER_FILE_OURS.uid);
    plan->owner.gid = (gid_t)fields_number(fields, "gid", 0, UINT32_MAX, USER_FILE_OURS.gid);
    plan->rotate = fields_amount_or_text(fields, "rotate", text_read_duration);
    plan->rotate_size = fields_amount_or_text(fields, "rotate_size", text_read_size);
    plan->retention.age = fields_amount_or_text(fields, "retain", text_read_duration);
    plan->retention.size = fields_amount_or_text(fields, "retain_size", text_read_size);
    plan->keep = fields_amount_or_text(fields, "keep", text_read_duration);
    plan->save_dir = fields_path(fields, "save_dir");
    plan->triggers.deaths = fields_flag(fields, "save_on_signal", true) && plan->save_dir;
    plan->triggers.busy_percent = fields_number(fields, "save_above", 1, MAX_PERCENT, 0);
    plan->triggers.busy_for =
        fields_number(fields, "save_after", 0, INT64_MAX, DEFAULT_SAVE_AFTER_NS);
    plan->cool_down = fields_number(fields, "cool_down", 0, INT64_MAX, DEFAULT_COOL_DOWN_NS);
}

static void check_plan(const struct plan *plan, struct fields *fields)
{
    if (plan->memory && plan->memory < MIN_MEMORY)
        fields_fail(fields, "a recording's --memory must be at least 1M");
    if (plan->rotate && plan->rotate < MIN_ROTATE_NS)
        fields_fail(fields, "--rotate must be at least 100ms");
    if (plan->retention.age && plan->retention.age < MIN_RETAIN_NS)
        fields_fail(fields, "--retain must be at least 1s, not %" PRIu64 " nanoseconds",
                    plan->retention.age);
    if (plan->retention.size && plan->retention.size < MIN_RETAIN_SIZE)
        fields_fail(fields, "--retain-size must be at least 1K, not %" PRIu64 " bytes",
                    plan->retention.size);
    if (plan->keep && plan->keep < MIN_KEEP_NS)
        fields_fail(fields, "--keep must be at least 100ms, not %" PRIu64 " nanoseconds",
                    plan->keep);
    if (plan_rotates(plan) && !plan->output)
        fields_fail(fields, "rotation needs a folder; give -o");
    if ((plan->retention.age || plan->retention.size) && !plan_rotates(plan) && !plan->save_dir)
        fields_fail(fields, "--retain and --retain-size need --rotate, --rotate-size or --keep");
    if ((plan->save_dir && !plan->keep) || (plan->triggers.busy_percent && !plan->save_dir))
        fields_fail(fields, "saving needs --keep, and a folder to save in");
}

int settings_parse(struct settings *settings, struct plan *plan, json_t *options, pid_t peer,
                   struct error *error)
{
    struct fields fields = fields_over(options, error);
    take_target(settings, &fields, peer);
    take_sampling(settings, &fields);
    if (plan) {
        take_plan(plan, &fields);
        check_plan(plan, &fields);
    }
    if (plan && !settings->has_target)
        fields_fail(&fields, "nothing to record; give `-- COMMAND`, -p PID, --cgroup PATH or -a");
    return fields_finish(&fields);
}

void settings_deinit(struct settings *settings)
{
    pid_list_deinit(&settings->pids);
    buffer_deinit(&settings->description);
}

int settings_check_name(const char *name, struct error *error)
{
    size_t length =
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    if (length == 0 || length > MAX_NAME || name[length] || *name == '-')
        return error_set(error, -EINVAL,
                         "a name has 1 to %d letters, digits, - and _, and does not start with -",
                         MAX_NAME);
    return 0;
}
