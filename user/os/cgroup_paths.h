/* What the paths in /proc/PID/cgroup say of a process. No I/O, and no state. */
#pragma once

#include <stddef.h>

/*
 * The path that stands for the process, among the lines of that file, or "". It points into
 * `lines`, which is cut up.
 */
const char *cgroup_path_choose(char *lines);

/* The 64 digits of the innermost container's id, within the path; or NULL. */
const char *cgroup_path_find_container(const char *path, size_t size);
