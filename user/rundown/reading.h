/*
 * A rundown_read_process that a worker carries out, so that no caller has to wait for a process or
 * a file system that hangs. A counted reference. Any thread.
 */
#pragma once

#include "model/process.h"

struct process_reading;

/* Never waits. The facts' `asked_at` is no earlier than this call. NULL without memory. */
struct process_reading *process_reading_order(int procfs, struct module_cache *modules, pid_t pid);
struct process_reading *process_reading_hold(struct process_reading *reading);
/* Accepts NULL. Never waits. */
void process_reading_release(struct process_reading *reading);

/* What rundown_read_process returned; -EINPROGRESS until then, or -ETIMEDOUT once it is overdue. */
int process_reading_status(struct process_reading *reading);
/*
 * Waits until the status is no longer -EINPROGRESS, and returns the facts, or NULL if there are
 * none. They last as long as the reading. Only one thread may call this for a reading.
 */
struct process_facts *process_reading_await(struct process_reading *reading);
