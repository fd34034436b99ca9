/* asyncio's parked tasks, each with what it awaits as its stack. No state. */
#pragma once

#include "runtimes/parked.h"

/* The table's `list_parked`. */
void python_list_tasks(struct runtime_file file, struct parked_list *list);
