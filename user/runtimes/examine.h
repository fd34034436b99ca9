/* What doctor asks of the runtimes. No state. It may wait for a target. */
#pragma once

#include "model/process.h"

/* Calls `report` for each runtime of the process, with what it lacks or NULL. */
int runtimes_examine(int procfs, const struct process_facts *facts,
                     void (*report)(void *context, const char *runtime, const char *problem),
                     void *context);
