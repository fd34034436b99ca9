/* Finds the processes that targets had started before a recording began. The control thread's. */
#pragma once

#include "kernel/kernel.h"
#include "os/procfs.h"

/*
 * Makes every descendant of the slot's targets a target, except Ringside itself and its own, and
 * appends them to `added`. Those born from then on inherit that in the kernel. Any for which
 * the kernel has no room are counted in `left_out`.
 */
int descendants_adopt(struct kernel *kernel, unsigned slot, int procfs, struct pid_list *added,
                      uint64_t *left_out);
