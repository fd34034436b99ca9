/*
 * The kernel's side of waits. A slot attaches the programs once, and then has any number of
 * windows, each of which goes: open (once the gate is open), end (before it closes), close. The
 * control thread's.
 */
#pragma once

#include "kernel/programs.h"

extern const struct kernel_part wait_windows_part;

struct wait_windows {
    struct kernel *kernel;
    struct kernel_links links; /* starts zeroed */
};

/* Returns -EBUSY if this kernel allows only one slot to have waits, and another has them. */
int wait_windows_attach(struct wait_windows *windows, unsigned slot);
void wait_windows_detach(struct wait_windows *windows, unsigned slot);

void wait_window_open(struct wait_windows *windows, unsigned slot, uint64_t time);
/* Fills `out` with an RS_RECORD_WAIT for each thread's time so far. */
int wait_window_list(struct wait_windows *windows, unsigned slot, struct buffer *out);
/* Fills `out` with the last RS_RECORD_WAIT of each thread that does not send its own. */
int wait_window_end(struct wait_windows *windows, unsigned slot, uint64_t time, struct buffer *out);
/* Safe if it is not open. */
void wait_window_close(struct wait_windows *windows, unsigned slot);

/* Events of threads for which there was no room, since the last call. */
uint64_t wait_window_take_unaccounted(struct wait_windows *windows, unsigned slot);
