/*
 * The dispatch thread's part in async tasks: it keeps the task model as of each record, puts
 * logical stacks into samples, and tells the outputs of each task's life. Only that thread
 * may call these.
 */
#pragma once

#include "sources/tasks/feed.h"
#include "sources/tasks/listing.h"

struct tasks {
    const struct plugin_host *host;
    struct task_feed *feed;
    struct dispatch *dispatch; /* the caller sets it before each call but init and deinit */
    struct task_model model;
    struct map audiences; /* by PID, of the processes that are listened to */
    /* By PID: the slots that want tasks and have sampled the process, but do not listen to it. */
    struct map strangers;
    uint32_t slots; /* bit set of the slots that want tasks */
    bool settling;
    size_t charged;
};

void tasks_init(struct tasks *tasks, const struct plugin_host *host, struct task_feed *feed);
void tasks_deinit(struct tasks *tasks);

/* A process's events are for these slots from now. With none, its tasks are forgotten. */
void tasks_direct(struct tasks *tasks, uint32_t pid, uint32_t slots);
/* Takes over the event's references. It happened at the dispatch thread's present time. */
void tasks_apply(struct tasks *tasks, const struct task_event *event);
/* The slot wants no tasks until it is enabled again. */
void tasks_reset_slot(struct tasks *tasks, unsigned slot);
/* Offers the process to the feed as a target of these slots, if it tells of tasks. */
void tasks_look_at(const struct tasks *tasks, const struct process *process, uint32_t slots);
void tasks_notice(struct tasks *tasks, const struct process *process,
                  const struct sideband_event *event, const struct module *module);
void tasks_sweep(struct tasks *tasks);

/* Gives a finished stack the task that its thread has been running since `time` or before. */
void tasks_join(struct tasks *tasks, const struct rs_record *record, uint64_t time,
                struct user_stack *stack);

/* For the edge of a trace of these slots: sends the waits and runs that are going on. */
void tasks_settle(struct tasks *tasks, uint32_t slots);
/* Sends a process's tasks to the slots' outputs, and finishes the listing if that is not NULL. */
void tasks_list(struct tasks *tasks, uint32_t slots, uint32_t pid, struct task_listing *listing);
