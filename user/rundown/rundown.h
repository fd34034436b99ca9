/*
 * Reads from /proc what a process had before the recording looked. No state. Any thread that may
 * wait for a stuck process; the others use reading.h.
 */
#pragma once

#include "model/process.h"

/*
 * Reads one process: its threads, command line, cgroup and executable mappings, whose files it
 * opens. Returns -ESRCH if it is gone or has no memory, and -EACCES if we may not look.
 */
int rundown_read_process(int procfs, struct module_cache *modules, pid_t pid,
                         struct process_facts **result);

/*
 * Like rundown_read_process, but files that are not open yet have stand-in modules. It waits only
 * for one whose text seems to have been moved (moved_text.h).
 */
int rundown_order_process(int procfs, struct module_cache *modules, pid_t pid,
                          struct process_facts **result);
/* Replaces each stand-in among the mappings with its module, unless that is overdue. */
void rundown_settle(struct module_cache *modules, struct process_facts *facts);

/* Replaces the facts' mappings with those in the text of a thread's maps file, which it changes. */
int rundown_parse_mappings(struct module_cache *modules, pid_t tid, char *text,
                           struct process_facts *facts);

/* The line of /proc/TID/cgroup that we go by, or "". The caller frees it. NULL without memory. */
char *rundown_read_cgroup(int procfs, pid_t tid);
