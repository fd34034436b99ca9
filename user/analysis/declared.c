#include "analysis/declared.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

void declared_deinit(struct declared *declared)
{
    array_free(&declared->events);
    array_free(&declared->unsampled);
}

uint32_t declared_find_event(const struct declared *declared, const char *name)
{
    for (uint32_t i = 0; i < declared->events.count; i++)
        if (strcmp(declared->events.items[i].measure.event, name) == 0)
            return i;
    return DECLARED_MAX_EVENTS;
}

/* Gives the declaration's number its meaning. */
static int add_event(struct declared *declared, const struct trace_declaration *declaration)
{
    uint32_t index = declared_find_event(declared, declaration->event_name);
    if (index == DECLARED_MAX_EVENTS && declared->events.count < DECLARED_MAX_EVENTS) {
        index = (uint32_t)declared->events.count;
        if (array_push(&declared->events,
                       (struct declared_event){.measure = measure_of_declaration(declaration)}))
            return -ENOMEM;
    }
    declared->numbers[declaration->event] =
        (struct declared_number){true, index, declaration->frequency, declaration->period};
    if (index == DECLARED_MAX_EVENTS)
        return 0;
    struct measure *measure = &declared->events.items[index].measure;
    memcpy(measure->name, declaration->name, sizeof(measure->name));
    memcpy(measure->unit, declaration->unit, sizeof(measure->unit));
    return 0;
}

static int add_unsampled(struct declared *declared, const struct trace_declaration *declaration)
{
    array_for_each(measure, &declared->unsampled) {
        if (measure->sum == declaration->sum) {
            *measure = measure_of_declaration(declaration);
            return 0;
        }
    }
    return array_push(&declared->unsampled, measure_of_declaration(declaration));
}

static uint32_t event_of_number(const struct declared *declared, uint32_t number)
{
    return declared->numbers[number].is_known ? declared->numbers[number].event
                                              : DECLARED_MAX_EVENTS;
}

int declared_adopt(struct declared *declared, const struct trace_measures *measures)
{
    memset(declared->numbers, 0, sizeof(declared->numbers));
    const struct trace_declaration *usual = trace_measures_find(measures, TRACE_DEFAULT_MEASURE);
    uint32_t default_number = usual ? usual->event : 0;
    uint32_t running_number = default_number;
    array_for_each(declaration, measures) {
        int status = declaration->sum == TRACE_SUM_WEIGHTS ? add_event(declared, declaration)
                                                           : add_unsampled(declared, declaration);
        if (status)
            return status;
        if (declaration->sum == TRACE_SUM_ELAPSED)
            running_number = declaration->event;
    }
    declared->default_event = event_of_number(declared, default_number);
    declared->running_event = event_of_number(declared, running_number);
    declared->sampled = 0;
    for (uint32_t number = 0; number < TRACE_MAX_EVENTS; number++)
        declared->sampled |= declared_bit(event_of_number(declared, number));
    for (uint32_t i = 0; i < declared->events.count; i++)
        if (declared->sampled & declared_bit(i))
            declared->events.items[i].companions |= declared->sampled & ~declared_bit(i);
    return 0;
}

/* Each number gets an event of its own, since their weights may be in different units. */
static int add_unknown_event(struct declared *declared, uint32_t number)
{
    struct trace_declaration unknown = {.name = TRACE_DEFAULT_MEASURE,
                                        .unit = TRACE_UNIT_COUNT,
                                        .event_name = "[unknown]",
                                        .event = number};
    if (number) {
        snprintf(unknown.event_name, sizeof(unknown.event_name), "[unknown %" PRIu32 "]", number);
        memcpy(unknown.name, unknown.event_name, sizeof(unknown.name));
    }
    return add_event(declared, &unknown);
}

int declared_forget(struct declared *declared)
{
    memset(declared->numbers, 0, sizeof(declared->numbers));
    if (add_unknown_event(declared, 0))
        return -ENOMEM;
    declared->default_event = declared->running_event = declared->numbers[0].event;
    declared->sampled = declared_bit(declared->default_event);
    return 0;
}

int declared_add_standard_waits(struct declared *declared)
{
    if (declared->unsampled.count)
        return 0;
    array_for_each(declaration, trace_standard_measures())
        if (declaration->sum != TRACE_SUM_WEIGHTS && add_unsampled(declared, declaration))
            return -ENOMEM;
    return 0;
}

/* For a sample with no declaration: damage has taken that, or even the start. */
static __attribute__((cold, noinline)) int add_undeclared(struct declared *declared,
                                                          uint32_t number)
{
    if (!declared->events.count && declared_forget(declared))
        return -ENOMEM;
    return add_unknown_event(declared, number);
}

int declared_take_sample(struct declared *declared, uint64_t number, bool in_range, uint32_t *event)
{
    *event = DECLARED_MAX_EVENTS;
    if (number >= TRACE_MAX_EVENTS)
        return 0;
    const struct declared_number *now = &declared->numbers[number];
    if (!now->is_known && add_undeclared(declared, (uint32_t)number))
        return -ENOMEM;
    *event = now->event;
    if (!in_range || now->event == DECLARED_MAX_EVENTS)
        return 0;
    struct measure *measure = &declared->events.items[now->event].measure;
    if (measure->samples_in_range++ == 0) {
        measure->frequency = now->frequency;
        measure->period = now->period;
    }
    measure->rate_changes |= measure->frequency != now->frequency || measure->period != now->period;
    return 0;
}

/* Two events can each have been the default one, at different times. */
static int list_event(struct measure_list *list, struct measure measure, uint32_t column)
{
    measure.column = column;
    array_for_each(other, list)
        if (strcmp(other->name, measure.name) == 0)
            memcpy(measure.name, measure.event, sizeof(measure.name));
    return array_push(list, measure);
}

int declared_list(const struct declared *declared, uint64_t events, uint32_t shown,
                  struct measure_list *list)
{
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = 0; i < declared->events.count; i++) {
            const struct measure *measure = &declared->events.items[i].measure;
            bool is_default = strcmp(measure->name, TRACE_DEFAULT_MEASURE) == 0;
            if (events & declared_bit(i) && is_default == (pass == 0) &&
                list_event(list, *measure, declared_column(i, shown)))
                return -ENOMEM;
        }
    }
    array_for_each(measure, &declared->unsampled)
        if (array_push(list, *measure))
            return -ENOMEM;
    return 0;
}

void measure_list_put_names(const struct measure_list *list, struct buffer *out)
{
    array_for_each(measure, list)
        buffer_printf(out, "%s%s", measure == list->items ? "" : ", ", measure->name);
}
