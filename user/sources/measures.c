#include "sources/measures.h"

void measures_add(struct declared_measures *list, struct trace_measure measure)
{
    for (size_t i = 0; i < list->count; i++)
        if (trace_text_is(list->items[i].name, measure.name.data))
            return;
    if (list->count < MAX_MEASURES)
        list->items[list->count++] = measure;
}

void measures_add_waits(struct declared_measures *list)
{
    struct trace_measure waits = {
        .name = trace_text("off-cpu"), .unit = trace_text("nanoseconds"), .sum = TRACE_SUM_WAITS};
    struct trace_measure elapsed = list->items[0];
    elapsed.name = trace_text("wall");
    elapsed.unit = waits.unit;
    elapsed.sum = TRACE_SUM_ELAPSED;
    measures_add(list, waits);
    measures_add(list, elapsed);
}
