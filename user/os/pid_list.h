/* Lists of process or thread ids. Zeroed is empty. Not thread-safe. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/array.h"

struct pid_list {
    ARRAY(pid_t) pids;
};

void pid_list_deinit(struct pid_list *list);
bool pid_list_has(const struct pid_list *list, pid_t pid);

/*
 * Appends the PIDs of a list as pidof, pgrep or ps prints it: with commas or white space between
 * them, and perhaps under a heading such as "PID". Those that `list` has already are left out.
 * Returns -ENODATA if the text has none, and -EINVAL if it has anything else.
 */
int pid_list_parse(struct pid_list *list, const char *text);
