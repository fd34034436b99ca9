/*
 * The runtime processes of one recorder or snapshot. It meets each process's runtimes as early as
 * it can, since BPF walks only those that it has been told of. resolver.h uses it for each stack.
 *
 * One thread at a time: the dispatch thread, or a snapshot's. No call touches a target on that
 * thread, and a call waits for a worker only until the pool's deadline. Every call accepts NULL for
 * `runtimes`.
 */
#pragma once

#include "base/budget.h"
#include "kernel/kernel.h"
#include "model/process.h"
#include "rundown/sleeper.h"

struct runtimes_options {
    int procfs;
    struct budget *budget;
    size_t limit;          /* what names may take, until the first sweep asks the budget */
    struct kernel *kernel; /* may be NULL */
    struct workers *workers;
};

struct runtimes;

/* The budget and the kernel are borrowed. */
int runtimes_create(const struct runtimes_options *options, struct runtimes **result);
/* Call it before workers_destroy. The modules that it gave out stay usable. */
void runtimes_destroy(struct runtimes *runtimes);
/* Forgets what had ended well before `time`, and settles with the budget. About once a second. */
void runtimes_sweep(struct runtimes *runtimes, uint64_t time);

/* Tells BPF of a process's runtimes ahead of its stacks. With no `image`, it asks the kernel. */
void runtimes_meet(struct runtimes *runtimes, const struct process_facts *facts, uint64_t time);
/* The process has just mapped this module. Meets it if that holds a runtime. */
void runtimes_note_mapping(struct runtimes *runtimes, const struct process *process,
                           struct module *module, uint64_t time);
void runtimes_note_fork(struct runtimes *runtimes, pid_t parent, pid_t child, uint64_t time);
/* The process's program has ended, by an exec or an exit. */
void runtimes_note_end(struct runtimes *runtimes, pid_t pid, uint64_t time);
/* Lets go of a file that the process no longer maps. */
void runtimes_note_unmapped(struct runtimes *runtimes, pid_t pid, const struct module *module);

void runtimes_take_note(struct runtimes *runtimes, const struct rs_runtime_note *note,
                        uint64_t time);
/* Takes the notes that follow a sleeper's event. */
void runtimes_take_notes(struct runtimes *runtimes, const struct sleeper *sleeper, uint64_t time);

/*
 * After each stack, whose frames are leaf first: names a runtime that it is in and we cannot read.
 */
void runtimes_warn_of_unreadable(struct runtimes *runtimes, const struct process *process,
                                 const struct code_address *frames, size_t count);

/* For resolver.c. Neither accepts NULL. */
struct runtime_process;
/* The runtime process of a stack event, or NULL. Looks into any files that are new to it. */
struct runtime_process *runtimes_find_for_stack(struct runtimes *runtimes, struct process *process,
                                                const struct rs_stack_event *event);
/* NULL unless it has been met, and its program still runs. */
struct runtime_process *runtimes_find_living(const struct runtimes *runtimes, pid_t pid);
/* Finds or makes one. NULL without memory. */
struct runtime_process *runtimes_add_process(struct runtimes *runtimes, pid_t pid, uint64_t image,
                                             uint64_t time);
