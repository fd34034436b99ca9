/* The options of the source of async tasks. */
#include "sources/options.h"

#include <errno.h>

#include "async/groups.h"

static int parse_groups(void *settings, const char *text, struct error *error)
{
    struct tasks_settings *tasks = settings;
    if (async_groups_parse(text, &tasks->groups))
        return error_set(error, -EINVAL, ASYNC_GROUPS_HINT ", not '%s'", text);
    return 0;
}

static struct option_value get_groups(const void *settings, unsigned item __attribute__((unused)))
{
    return (struct option_value){.text = async_groups_text(tasks_settings_groups(settings))};
}

static const struct option_spec specs[] = {
    {
        .name = "async",
        .help = "Also record async tasks, and give samples their logical stacks",
        .negation_help = "Stop recording async tasks",
        .key = "async",
        .type = OPTION_TYPE_FLAG,
        OPTION_FIELD(struct tasks_settings, enabled),
        .changeable = true,
        .in_status = true,
        .trace_field = "async",
        .summary = "async tasks",
        .variable = RS_ASYNC_EARLY_VARIABLE,
    },
    {
        .name = "async-events",
        .argument = "GROUPS",
        .help = "--async with only some of tasks,frames,labels, which costs the program less",
        .key = "async_events",
        .type = OPTION_TYPE_TEXT,
        .implies = "async",
        .parse = parse_groups,
        .get = get_groups,
        .changeable = true,
        .in_status = true,
    },
    {0},
};

const struct source_options tasks_options = {
    .table = {.size = sizeof(struct tasks_settings), .specs = specs},
};
