/*
 * A process handle that workers open and close, so that any thread may hold one and let go of it.
 * A counted reference. Only its creator's thread opens it.
 */
#pragma once

#include "os/process_handle.h"
#include "runtimes/shared.h"

struct runtime_target;

/* NULL without memory. Touches nothing yet. */
struct runtime_target *runtime_target_create(struct runtime_shared *shared, pid_t pid);
struct runtime_target *runtime_target_hold(struct runtime_target *target);
/* Accepts NULL. Never waits. */
void runtime_target_release(struct runtime_target *target);

/*
 * Begins to open it, unless that has been done. `tid` is a thread that lives, and `landmark` is as
 * for process_handle_confirm. Never waits. Returns false if it must be called again later.
 */
bool runtime_target_open(struct runtime_target *target, pid_t tid, uint64_t landmark);
/*
 * Waits for the opening, and returns NULL while that is overdue. Every use of the handle belongs on
 * a worker. If the process could not be opened, every use fails.
 */
const struct process_handle *runtime_target_await(struct runtime_target *target);

pid_t runtime_target_pid(const struct runtime_target *target);
/* The pool's key for jobs that use it. */
uint64_t runtime_target_key(const struct runtime_target *target);
