/* Helps sources to declare their measures. No state. */
#pragma once

#include "sources/source.h"

/*
 * Does nothing if the list has a measure of that name, as when two sources record the same thing.
 */
void measures_add(struct declared_measures *list, struct trace_measure measure);
/* The measures of a source that records waits. The list already has the timer's. */
void measures_add_waits(struct declared_measures *list);
