/* The options of the off-CPU source. */
#include "sources/options.h"

static int check(const struct source_settings *all, struct error *error)
{
    if (!all->offcpu.enabled)
        return 0;
    return timer_settings_need_clock(&all->timer, "--off-cpu", error);
}

static const struct option_spec specs[] = {
    {
        .name = "off-cpu",
        .help = "Also record where threads wait, for how long, and who wakes them",
        .negation_help = "Stop recording where threads wait",
        .key = "off_cpu",
        .type = OPTION_TYPE_FLAG,
        OPTION_FIELD(struct offcpu_settings, enabled),
        .changeable = true,
        .in_status = true,
        .trace_field = "off_cpu",
        .summary = "waits",
    },
    {0},
};

const struct source_options offcpu_options = {
    .table = {.size = sizeof(struct offcpu_settings), .specs = specs},
    .check = check,
};
