/*
 * Real-time priority for the calling thread and a holder, for the moment in which threads are held.
 * On a busy host, each wait of theirs for a CPU would add milliseconds to the target's pause.
 * Without CAP_SYS_NICE nothing changes. Private to suspend. A zeroed struct has raised nothing.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct haste {
    bool is_on;
    int policy; /* to go back to */
};

/* `holder` keeps the priority until it exits, and may be 0. */
void haste_begin(struct haste *haste, pid_t holder);
void haste_end(struct haste *haste);
