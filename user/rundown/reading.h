/*
 * A rundown_read_process that a worker carries out, so that no caller has to wait for a process or
 * a file system that hangs. A counted reference. Any thread.
 */
#pragma once

#include "model/process.h"

struct process_reading;

/* Never waits. The facts' `asked_at` is no earlier than this call. NULL without memory. */
struct process_reading *process_reading_order(struct module_cache *modules, pid_t pid);
/* Like process_reading_order, but the facts have only `pid`, `cgroup` and the two times. */
struct process_reading *process_reading_order_cgroup(struct module_cache *modules, pid_t pid);
struct process_reading *process_reading_hold(struct process_reading *reading);
/* Accepts NULL. Never waits. */
void process_reading_release(struct process_reading *reading);

/*
 * What rundown_read_process returned; -EINPROGRESS until then, or -ETIMEDOUT while the process is
 * overdue, which can end. A file system that is overdue fails no reading: the mappings of its
 * files have stand-in modules.
 */
int process_reading_status(struct process_reading *reading);
/*
 * Waits until the status is no longer -EINPROGRESS, and returns the facts, or NULL if there are
 * none. They last as long as the reading. Only one thread may call this for a reading.
 */
struct process_facts *process_reading_await(struct process_reading *reading);

/* The sizes of the executable mappings of some processes: a cheap sign that code was unmapped. */
struct code_sizes;

/* Never waits, and no stuck process holds it up. NULL without memory. */
struct code_sizes *code_sizes_order(struct module_cache *modules, const pid_t *pids, size_t count);
/* Accepts NULL. Never waits. */
void code_sizes_release(struct code_sizes *sizes);
/* 0 once they have been read; -EINPROGRESS until then, or -ETIMEDOUT while that is overdue. */
int code_sizes_status(struct code_sizes *sizes);
/* After status 0: the bytes for `pids[index]`, or 0 if it is gone or its main thread has left. */
uint64_t code_sizes_get(const struct code_sizes *sizes, size_t index);
