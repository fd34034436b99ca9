/*
 * The dispatch thread's part in async tasks: it keeps the task model as of each record, puts
 * logical stacks into samples, and tells the outputs of each task's life. That thread's.
 */
#pragma once

#include "async/model.h"
#include "engine/process_table.h"
#include "sources/tasks/task_listing.h"

struct tasks {
    struct process_table *process_table;
    struct task_model model;
    struct map audiences; /* by PID, of the processes that are listened to */
    struct map
        strangers;  /* by PID: slots that want tasks, and sampled it but do not listen to it */
    uint32_t slots; /* those that want tasks */
    bool settling;
    size_t charged;
};

void tasks_init(struct tasks *tasks, struct process_table *process_table);
void tasks_deinit(struct tasks *tasks);

/* A process's events are for these slots from now. With none, its tasks are forgotten. */
void tasks_direct(struct tasks *tasks, uint32_t pid, uint32_t slots);
/* Takes over the event's references. It happened at the process table's time. */
void tasks_apply(struct tasks *tasks, const struct task_event *event);

void tasks_restart(struct tasks *tasks, unsigned slot, bool wanted);
/* Call after the process table has had it. */
void tasks_notice(struct tasks *tasks, const struct message *message);
void tasks_sweep(struct tasks *tasks);

/* Gives a finished stack the task that its thread has been running since `time` or before. */
void tasks_join(struct tasks *tasks, const struct rs_sample *sample, uint64_t time,
                struct user_stack *stack);
/* For the edge of one of the slot's traces: sends the waits and runs that are going on. */
void tasks_settle(struct tasks *tasks, unsigned slot);
/* Sends a process's tasks to the slot's outputs, and finishes the listing if that is not NULL. */
void tasks_list(struct tasks *tasks, unsigned slot, uint32_t pid, struct task_listing *listing);
