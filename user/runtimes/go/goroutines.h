/* Lists the goroutines of a process that runs on meanwhile. As runtime.h says of `list_parked`. */
#pragma once

#include "runtimes/parked.h"

/* One that is running is listed too, with no frames: only its thread has those. */
void go_list_goroutines(struct runtime_file file, struct parked_list *list);
