#include "trace/measures.h"

#include <errno.h>

#include "base/array.h"
#include "base/cleanup.h"
#include "base/text.h"

static const struct trace_measures standard = {
    .items = {{.name = TRACE_DEFAULT_MEASURE, .unit = TRACE_UNIT_TIME, .sum = TRACE_SUM_WEIGHTS},
              {.name = "off-cpu", .unit = TRACE_UNIT_TIME, .sum = TRACE_SUM_WAITS},
              {.name = "wall", .unit = TRACE_UNIT_TIME, .sum = TRACE_SUM_ELAPSED}},
    .count = 3,
    .are_implied = true};

const struct trace_measures *trace_standard_measures(void)
{
    return &standard;
}

static int copy_name(char out[TRACE_NAME_SIZE], struct trace_bytes text)
{
    CLEANUP(buffer_deinit) struct buffer escaped = {0};
    text_put_escaped(&escaped, text.data, MIN(text.size, TRACE_NAME_SIZE));
    const char *whole = buffer_text(&escaped);
    size_t length = text_cut_length(whole, TRACE_NAME_SIZE - 1);
    memcpy(out, whole, length);
    out[length] = '\0';
    return escaped.failed ? -ENOMEM : 0;
}

static bool is_clock(const char *event)
{
    const char *dash = strrchr(event, '-');
    return dash && strcmp(dash, "-clock") == 0;
}

static int imply(struct trace_measures *measures, const struct trace_settings *settings)
{
    measures->count = settings->off_cpu || settings->async ? standard.count : 1;
    measures->are_implied = true;
    memcpy(measures->items, standard.items, measures->count * sizeof(*standard.items));
    struct trace_declaration *sampled = &measures->items[0];
    sampled->frequency = settings->frequency;
    sampled->period = settings->period;
    if (copy_name(sampled->event_name, settings->event))
        return -ENOMEM;
    if (!is_clock(sampled->event_name))
        memcpy(sampled->unit, TRACE_UNIT_COUNT, sizeof(TRACE_UNIT_COUNT));
    return 0;
}

static int declare(struct trace_measures *measures, const struct trace_measure *record)
{
    /* A later release may have other ways to add up. */
    if (record->sum > TRACE_SUM_ELAPSED || record->event >= TRACE_MAX_EVENTS)
        return 0;
    if (measures->are_implied)
        measures->count = 0;
    measures->are_implied = false;
    if (measures->count == TRACE_MAX_MEASURES)
        return 0;
    struct trace_declaration *added = &measures->items[measures->count++];
    *added = (struct trace_declaration){.sum = (enum trace_sum)record->sum,
                                        .event = (uint32_t)record->event,
                                        .frequency = record->frequency,
                                        .period = record->period};
    if (copy_name(added->name, record->name) || copy_name(added->unit, record->unit))
        return -ENOMEM;
    return copy_name(added->event_name, record->event_name);
}

int trace_measures_apply(struct trace_measures *measures, const struct trace_record *record)
{
    if (record->type == TRACE_MEASURE)
        return declare(measures, &record->measure);
    if (record->type == TRACE_SETTINGS)
        return imply(measures, &record->settings);
    const struct trace_start *start = &record->start;
    return imply(measures, &(struct trace_settings){.event = start->event,
                                                    .frequency = start->frequency,
                                                    .period = start->period,
                                                    .off_cpu = start->off_cpu,
                                                    .async = start->async});
}

const struct trace_declaration *trace_measures_find(const struct trace_measures *measures,
                                                    const char *name)
{
    array_for_each(measure, measures)
        if (strcmp(measure->name, name) == 0)
            return measure;
    array_for_each(measure, measures)
        if (measure->sum == TRACE_SUM_WEIGHTS && strcmp(measure->event_name, name) == 0)
            return measure;
    return NULL;
}
