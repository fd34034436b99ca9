/*
 * Looks in /proc for what no notice reports: code that was moved or unmapped, and all that lost
 * notices had. Workers do the reading. The dispatch thread's.
 */
#pragma once

#include "engine/process_reports.h"

struct process_checks {
    const struct engine_resources *resources;
    struct process_reports *reports;
};

/* Brings the process into line with /proc. It waits, so that the stack in hand can be finished. */
void check_whole_process(struct process_checks *checks, struct process *process);
/* Does nothing unless the process may have moved code, and has not been looked at just now. */
void check_for_moved_code(struct process_checks *checks, struct process *process);
/*
 * Looks whether memory that has displaced a file's code is a copy of it. Call it when such a
 * mapping comes, with 0, and before each stack, with its sampled address. It seldom does anything.
 */
void check_for_copied_text(struct process_checks *checks, struct process *process, uint64_t leaf);
/* For a process whose parent was never seen. Returns whether its cgroup is now known. */
bool check_cgroup(struct process_checks *checks, struct process *process);
/*
 * /proc is ahead of the merge, and may show a later exec's arguments. If so, this puts the
 * process's own in the facts. A title that the same program has set is left there.
 */
void check_command(const struct process *process, struct process_facts *facts);
