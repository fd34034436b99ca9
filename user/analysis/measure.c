#include "analysis/measure.h"

#include <ctype.h>
#include <stdio.h>

#include "base/array.h"

struct measure measure_of_declaration(const struct trace_declaration *declaration)
{
    struct measure measure = {.sum = declaration->sum};
    memcpy(measure.name, declaration->name, sizeof(measure.name));
    memcpy(measure.unit, declaration->unit, sizeof(measure.unit));
    if (!measure_is_sampled(&measure))
        return measure;
    memcpy(measure.event, declaration->event_name, sizeof(measure.event));
    measure.frequency = declaration->frequency;
    measure.period = declaration->period;
    return measure;
}

struct measure measure_by_name(const char *name)
{
    const struct trace_declaration *standard =
        trace_measures_find(trace_standard_measures(), name ? name : TRACE_DEFAULT_MEASURE);
    if (standard)
        return measure_of_declaration(standard);
    struct measure measure = {.sum = TRACE_SUM_WEIGHTS, .unit = TRACE_UNIT_COUNT};
    snprintf(measure.name, sizeof(measure.name), "%s", name);
    return measure;
}

const char *measure_standard_name(enum trace_sum sum)
{
    array_for_each(standard, trace_standard_measures())
        if (standard->sum == sum)
            return standard->name;
    return TRACE_DEFAULT_MEASURE;
}

bool measure_is_name(const char *text)
{
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("-_.:/=,@[] ", *at))
            return false;
    return *text && strlen(text) < TRACE_NAME_SIZE;
}
