/* A cgroup of any hierarchy, v1 or v2, as a descriptor of its folder. No state. */
#pragma once

#include "os/procfs.h"

/*
 * `name` is a folder of a mounted hierarchy; a path or a whole line of /proc/PID/cgroup, which is
 * tried under the v2 mount and then under the usual v1 ones; or a systemd unit. Returns a
 * descriptor.
 */
int cgroup_open(const char *name, struct error *error);

/* One of the same name may have been made since, but that is another. */
bool cgroup_is_removed(int cgroup);

/* Appends the processes in it and below it. Those outside our PID namespace are left out. */
int cgroup_list_processes(int cgroup, struct pid_list *list);
