/* What the paths in /proc/PID/cgroup say of a process. No I/O, and no state. */
#pragma once

#include <stddef.h>

/*
 * The line of that file that stands for the process, as in `4:memory:/docker/ID`; or "". It points
 * into `lines`, which is cut up.
 */
const char *cgroup_line_choose(char *lines);
/* What follows the hierarchy in a line. NULL for NULL. */
const char *cgroup_line_path(const char *line);
/* The line of a hierarchy, among those of any process; or NULL. */
const char *cgroup_line_find(const char *lines, unsigned hierarchy);

/* The 64 digits of the innermost container's id, within the path; or NULL. */
const char *cgroup_path_find_container(const char *path, size_t size);
