/*
 * Watches one process for a snapshot: which of its threads come onto a CPU or leave one, and
 * whether it replaces any of its code. One thread at a time.
 */
#pragma once

#include "base/map.h"
#include "kernel/kernel.h"

/* For a kernel that was made with `watched_threads`. */
int kernel_watch(struct kernel *kernel, pid_t pid);
/* Safe if nothing is watched. */
void kernel_unwatch(struct kernel *kernel);
/* Once nothing is watched, drops what was seen, so that another process can be. */
void kernel_forget_watched(struct kernel *kernel);

/*
 * Fills `threads`, by id, with the first enum rs_switch of each thread that has had one since the
 * last call. Returns -E2BIG if there were too many to keep.
 *
 * Some kernels run no BPF program in certain threads, and a switch from one of those is not seen.
 * A watched thread's own switch out always is.
 */
int kernel_take_switches(struct kernel *kernel, struct map *threads);

/* Starts afresh from the process's count of executable pages. */
int kernel_watch_code(struct kernel *kernel, uint64_t code_pages);
/* Whether the process has unmapped code since kernel_watch_code, and then mapped anything. */
bool kernel_saw_code_replaced(const struct kernel *kernel);
