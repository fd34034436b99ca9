/* Enumerates, from /proc, what existed before the recording looked. Any thread. */
#pragma once

#include "model/process.h"

/*
 * Reads one process: its threads, command line, cgroup and executable mappings, whose files it
 * opens. Returns -ESRCH if it is gone or has no memory, and -EACCES if we may not look.
 */
int rundown_read_process(int procfs, struct module_cache *modules, pid_t pid,
                         struct process_facts **result);

/* Replaces the facts' mappings with those in the text of a thread's maps file, which it changes. */
int rundown_parse_mappings(struct module_cache *modules, pid_t tid, char *text,
                           struct process_facts *facts);

/* The caller frees it. */
char *rundown_read_cgroup(int procfs, pid_t tid);
