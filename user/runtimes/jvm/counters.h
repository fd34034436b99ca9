/* HotSpot's performance counters, which jstat reads too. It may wait, and belongs on a worker. */
#pragma once

#include "runtimes/jvm/tables.h"

/* The address of a counter's value. 0 if there is none, as with -XX:-UsePerfData. */
uint64_t jvm_find_counter(const struct process_handle *process, const struct jvm_tables *tables,
                          const char *name);
