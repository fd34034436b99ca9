/*
 * User stacks that were sent when their waits began, a few for each thread, for the wait records
 * that refer to them. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "abi/sources/offcpu.h"
#include "stacks/finish.h"

struct wait_stacks {
    struct map by_way; /* by thread and way */
};

/* Says which waits a stack is for. */
struct wait_stack_key {
    uint32_t pid;
    uint32_t tid;
    unsigned way;
    uint64_t time;      /* rs_wait.stack_time */
    uint64_t copied_at; /* for a stack that was copied where it slept; else 0 */
};

/* The files that some processes map now. Zeroed is empty. */
struct mapped_files {
    struct map pids;
    struct map files; /* by a hash of a PID and a file */
};

/* Without memory the process is left out, so that it keeps all of its stacks. */
void mapped_files_add(struct mapped_files *files, const struct process *process);
void mapped_files_deinit(struct mapped_files *files);

void wait_stacks_put(struct wait_stacks *stacks, const struct wait_stack_key *key,
                     const struct user_stack *stack);
/* Gives an empty, incomplete stack if it is not there. Its modules last until the next change. */
void wait_stacks_get(const struct wait_stacks *stacks, uint32_t tid, const struct rs_wait *wait,
                     struct user_stack *stack);
/* Drops the process's stacks that have a frame in the module. */
void wait_stacks_drop_module(struct wait_stacks *stacks, uint32_t pid, const struct module *module);
/* For the processes in `files`: drops the stacks that have a frame in any other file. */
void wait_stacks_keep_mapped(struct wait_stacks *stacks, const struct mapped_files *files);
void wait_stacks_drop_thread(struct wait_stacks *stacks, uint32_t tid);
void wait_stacks_clear(struct wait_stacks *stacks);
