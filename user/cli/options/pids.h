/* Options that take PIDs. Each function exits on wrong usage. The main thread's. */
#pragma once

#include "os/pid_list.h"

/* Takes what pid_list_parse does. */
void cli_add_pids(struct pid_list *list, const char *option, const char *text);
/* For a command that acts on one process. `earlier` is what the option gave before, or 0. */
pid_t cli_one_pid(const char *option, const char *text, pid_t earlier);
