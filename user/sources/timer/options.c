/* The options of the timer source: which perf events are sampled, and how often. */
#include "sources/options.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "control/option_values.h"

#define MIN_CLOCK_PERIOD_NS (NS_PER_SECOND / PERF_MAX_FREQUENCY)
#define UNUSED __attribute__((unused))

static bool has_event(const struct timer_settings *timer, const struct perf_kind *kind)
{
    for (unsigned i = 0; i < timer->event_count; i++)
        if (timer->events[i].kind == kind)
            return true;
    return false;
}

static bool has_clock(const struct timer_settings *timer)
{
    for (unsigned i = 0; i < timer->event_count; i++)
        if (perf_is_clock(timer->events[i].kind))
            return true;
    return false;
}

int timer_settings_need_clock(const struct timer_settings *timer, const char *option,
                              struct error *error)
{
    for (unsigned i = 0; i < timer->event_count; i++)
        if (perf_is_whole_clock(timer->events[i].kind))
            return 0;
    return error_set(error, -EINVAL,
                     "%s measures time, so it needs -e cpu-clock among the events%s", option,
                     has_clock(timer) ? ", with no :u or :k" : "");
}

static int add_event(struct timer_settings *timer, const char *name, struct error *error)
{
    const struct perf_kind *kind = perf_find_kind(name, error);
    if (!kind)
        return -EINVAL;
    if (has_event(timer, kind))
        return 0;
    if (timer->event_count == RS_EVENTS)
        return error_set(error, -EINVAL, "-e takes at most %d events", RS_EVENTS);
    timer->events[timer->event_count++].kind = kind;
    return 0;
}

static int parse_events(void *settings, const char *text, struct error *error)
{
    struct timer_settings *timer = settings;
    struct timer_settings chosen = {.frequency = timer->frequency, .period = timer->period};
    AUTO_FREE char *copy = strdup(text);
    if (!copy)
        return option_no_memory(error);
    for (char *rest = copy; rest;) {
        int status = add_event(&chosen, text_trim(strsep(&rest, ",")), error);
        if (status)
            return status;
    }
    /* An earlier -c counted the earlier events, and says nothing about a new one. */
    for (unsigned i = 0; i < chosen.event_count; i++)
        if (!has_event(timer, chosen.events[i].kind))
            chosen.period = 0;
    *timer = chosen;
    return 0;
}

static int finish(void *settings, struct error *error)
{
    struct timer_settings *timer = settings;
    if (timer->event_count == 0)
        timer->event_count = 1;
    for (unsigned i = 0; i < timer->event_count; i++) {
        timer->events[i].frequency = timer->frequency;
        timer->events[i].period = timer->period;
        perf_complete(&timer->events[i]);
    }
    /* Such a count was meant for another event. A clock alone is held to the kernel's limit. */
    if (timer->event_count > 1 && has_clock(timer) && timer->period &&
        timer->period < MIN_CLOCK_PERIOD_NS)
        return error_set(error, -EINVAL,
                         "-c applies to every event, and for cpu-clock it counts nanoseconds; "
                         "give at least %llu, or use -F",
                         MIN_CLOCK_PERIOD_NS);
    return 0;
}

static struct option_value get_event(const void *settings, unsigned item)
{
    const struct timer_settings *timer = settings;
    if (item >= timer->event_count)
        return (struct option_value){0};
    return (struct option_value){.text = timer->events[item].kind->name};
}

static struct option_value get_frequency(const void *settings, unsigned item UNUSED)
{
    const struct timer_settings *timer = settings;
    return (struct option_value){.number = timer->events[0].frequency};
}

static struct option_value get_period(const void *settings, unsigned item UNUSED)
{
    const struct timer_settings *timer = settings;
    return (struct option_value){.number = perf_period(&timer->events[0])};
}

static void summarize(const json_t *status, struct buffer *out)
{
    const char *events = json_string_value(json_object_get(status, "event"));
    uint64_t frequency = (uint64_t)json_integer_value(json_object_get(status, "frequency"));
    uint64_t period = (uint64_t)json_integer_value(json_object_get(status, "period"));
    buffer_put_text(out, events ? events : "?");
    if (frequency)
        buffer_printf(out, " at %" PRIu64 " Hz", frequency);
    else
        buffer_printf(out, " every %s", text_count(period).text);
}

static const char one_rate[] = "give only one of -F and -c";

/* The events come first, since new ones drop a period that is not given again with them. */
static const struct option_spec specs[] = {
    {
        .name = "event",
        .letter = 'e',
        .argument = "EVENT",
        .help =
            "cpu-clock (default), page-faults, or a hardware event such as cycles; EVENT:u is user "
            "code alone, and :k the kernel; repeat it, or give a list with commas",
        .key = "event",
        .type = OPTION_TYPE_LIST,
        .parse = parse_events,
        .get = get_event,
        .changeable = true,
        .in_status = true,
        .trace_field = "event",
    },
    {
        .name = "freq",
        .letter = 'F',
        .argument = "HZ",
        .help = "Samples a second on each CPU (999), or max",
        .key = "frequency",
        .type = OPTION_TYPE_RATE,
        .lowest = 1,
        .highest = PERF_MAX_FREQUENCY,
        .maximum = perf_highest_frequency,
        .conflict = one_rate,
        OPTION_FIELD(struct timer_settings, frequency),
        .get = get_frequency,
        .changeable = true,
        .in_status = true,
        .trace_field = "frequency",
    },
    {
        .name = "count",
        .letter = 'c',
        .argument = "EVENTS",
        .help = "Instead of -F: a sample every so many events",
        .key = "period",
        .type = OPTION_TYPE_QUANTITY,
        .lowest = 1,
        .highest = INT64_MAX,
        .conflict = one_rate,
        OPTION_FIELD(struct timer_settings, period),
        .get = get_period,
        .changeable = true,
        .in_status = true,
        .trace_field = "period",
    },
    {0},
};

const struct source_options timer_options = {
    .table = {.size = sizeof(struct timer_settings), .specs = specs, .finish = finish},
    .summarize = summarize,
};
