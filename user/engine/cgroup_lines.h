/*
 * Turns a cgroup's path, as BPF sends it, into its line of /proc/PID/cgroup. One thread at a time.
 */
#pragma once

#include "abi/record.h"
#include "base/buffer.h"

struct cgroup_lines {
    int procfs;        /* borrowed */
    struct buffer own; /* the text of our own file, once it is needed; starts zeroed */
};

void cgroup_lines_deinit(struct cgroup_lines *lines);
void cgroup_lines_put(struct cgroup_lines *lines, const struct rs_cgroup_path *path,
                      struct buffer *out);
