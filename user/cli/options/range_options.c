#include "cli/options/range_options.h"

enum {
    OPTION_FROM = 0x280,
    OPTION_TO,
};

static const struct argp_option options[] = {
    {"from", OPTION_FROM, "TIME", 0, "Start this long into the trace, such as 1.5 or 500ms", 0},
    {"to", OPTION_TO, "TIME", 0, "End this long into the trace", 0},
    {0},
};

static void set_edge(uint64_t *edge, bool was_given, const char *option, const char *text)
{
    uint64_t time = cli_duration(option, text);
    if (was_given && *edge != time)
        cli_usage_error("%s is given twice, with different values; give one range", option);
    *edge = time;
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    static bool has_from;
    struct wanted_range *range = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        has_from = false;
        return 0;
    case OPTION_FROM:
        set_edge(&range->from, has_from, "--from", argument);
        has_from = true;
        return 0;
    case OPTION_TO:
        set_edge(&range->to, range->to, "--to", argument);
        if (range->to == 0)
            cli_usage_error("--to must be later than the start");
        return 0;
    case ARGP_KEY_END:
        if (range->to && range->to <= range->from)
            cli_usage_error("--to must be later than --from");
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

const struct argp range_parser = {.options = options, .parser = parse_option};
