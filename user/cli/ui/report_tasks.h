/* The table of `report --tasks`. No state. */
#pragma once

#include "cli/ui/report_tables.h"

/* Fills an empty table. The profile must be `with_tasks`. */
void report_tasks(const struct report *report, struct table *table);
