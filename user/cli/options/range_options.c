#include "cli/options/range_options.h"

#include <string.h>
#include <unistd.h>

/* As in "Sat Jan 31 02:31:10 AM UTC 2026". */
#define MAX_WORDS 7

enum {
    OPTION_FROM = 0x280,
    OPTION_TO,
};

static const struct argp_option options[] = {
    {"from", OPTION_FROM, "TIME", 0,
     "Start at 02:31:10, '2026-01-31 02:31' or @EPOCH; 1.5s into the trace; or -5m from its end",
     0},
    {"to", OPTION_TO, "TIME", 0, "End at such a time, or +30s after --from", 0},
    {"since", OPTION_FROM, "TIME", OPTION_HIDDEN, NULL, 0},
    {"until", OPTION_TO, "TIME", OPTION_HIDDEN, NULL, 0},
    {0},
};

/*
 * Without quotes, `--from 2026-01-31 02:31` would be midnight and a file that is not there. The
 * result lasts as long as the program.
 */
static const char *join_words(const char *argument, struct argp_state *state)
{
    static char joined[8][128];
    static size_t used;
    if (used == COUNT_OF(joined))
        return argument;
    char text[sizeof(joined[0])];
    size_t length = (size_t)snprintf(text, sizeof(text), "%s", argument);
    int first = state->next;
    for (int at = first; at < MIN(state->argc, first + MAX_WORDS - 1); at++) {
        if (length >= sizeof(text) || !*state->argv[at] || access(state->argv[at], F_OK) == 0)
            break;
        length += (size_t)snprintf(text + length, sizeof(text) - length, " %s", state->argv[at]);
        struct wanted_range trial = {0};
        if (!wanted_range_set(&trial, RANGE_FROM, text) &&
            trial.times[RANGE_FROM].kind == WANTED_CLOCK) {
            memcpy(joined[used], text, sizeof(text));
            state->next = at + 1;
        }
    }
    return state->next == first ? argument : joined[used++];
}

void range_options_set(struct wanted_range *range, enum range_edge edge, const char *option,
                       const char *argument, struct argp_state *state)
{
    struct wanted_range earlier = *range;
    const char *text = join_words(argument, state);
    const char *fault = wanted_range_set(range, edge, text);
    if (fault)
        cli_usage_error("%s takes a time such as 02:31:10, 1.5s or -5m, not '%.96s': %s", option,
                        text, fault);
    if (earlier.times[edge].text && !wanted_range_has_same(&earlier, range, edge))
        cli_usage_error("%s is given twice, with different values; give one range", option);
}

void range_options_check(const struct wanted_range *range, const char *from, const char *to)
{
    if (wanted_range_is_backwards(range))
        cli_usage_error("%s must be later than %s", to,
                        range->times[RANGE_FROM].text ? from : "the start");
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
    struct wanted_range *range = state->input;
    if (key == OPTION_FROM)
        range_options_set(range, RANGE_FROM, "--from", argument, state);
    else if (key == OPTION_TO)
        range_options_set(range, RANGE_TO, "--to", argument, state);
    else if (key == ARGP_KEY_END)
        range_options_check(range, "--from", "--to");
    else
        return ARGP_ERR_UNKNOWN;
    return 0;
}

const struct argp range_parser = {.options = options, .parser = parse_option};
