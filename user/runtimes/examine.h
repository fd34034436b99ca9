/* What doctor asks of the runtimes. No state. Every call may wait for a target or the kernel. */
#pragma once

#include "base/buffer.h"
#include "kernel/kernel.h"
#include "model/process.h"

/* Calls `report` for each runtime of the process, with what it lacks or NULL. */
int runtimes_examine(int procfs, const struct process_facts *facts,
                     void (*report)(void *context, const char *runtime, const char *problem),
                     void *context);

/* Loads and runs the BPF objects that runtimes bring. */
int runtimes_check_objects(struct kernel *kernel, struct error *error);
/* Appends " and NAMEs" for each runtime that brings a BPF object. */
void runtimes_put_object_users(struct buffer *out);
