/*
 * Brings async task events into the merge. It keeps the targets that have libringside's buffers or
 * a runtime that tells of tasks, and listens to each for as long as a recording of it wants tasks.
 *
 * Workers do whatever a target could hold up. While one opens the buffers of a program that has
 * just started, or looks for a new thread, the feed holds its watermark back, for
 * ASYNC_LOOKUP_GRACE_NS at most, so that the first events keep their place in the order.
 *
 * Any thread. The feed has a lock, under which nothing waits for a target or a worker.
 */
#pragma once

#include "async/event.h"
#include "async/lookup.h"
#include "engine/plugin.h"
#include "runtimes/task_session.h"

enum task_message_kind {
    TASK_MESSAGE_EVENT,
    TASK_MESSAGE_AUDIENCE, /* the later events of `event.pid` are for these slots */
    TASK_MESSAGE_ENABLE,   /* the slot wants tasks, until it is reset */
    TASK_MESSAGE_EDGE,     /* one of the slot's traces is about to begin or end */
    TASK_MESSAGE_LIST,
};

struct task_listing;

struct task_message {
    uint8_t type; /* the plug-in's */
    uint8_t kind;
    uint32_t slots; /* bit set */
    union {
        struct task_event event;
        struct {
            uint32_t pid;
            struct task_listing *listing; /* a reference, or NULL */
        } list;
    };
};

/* Says that, at `time`, a process told of tasks and was a target of these slots. */
struct task_offer {
    struct async_marker marker;  /* only its `pid` and `tid` are set if there is a runtime */
    struct task_runtime runtime; /* zeroed if the process has libringside's marker */
    uint32_t slots;
    uint64_t time;
    bool just_made; /* the marker was mapped at `time`, which the merge has not passed */
};

struct task_feed;

int task_feed_create(const struct plugin_host *host, struct task_feed **result);
void task_feed_destroy(struct task_feed *feed);

void task_feed_offer(struct task_feed *feed, const struct task_offer *offer);
/* Offers the process if it tells of tasks. It may wait for a worker, as task_session_find does. */
void task_feed_look(struct task_feed *feed, const struct process *process, uint32_t slots,
                    uint64_t time);
/* The process ended, or ran another program, at this time. */
void task_feed_forget(struct task_feed *feed, pid_t pid, uint64_t time);

/*
 * When it returns, all events for the old setting are in the merge, and the new one is in force in
 * every process that is not stuck. It waits for workers, until the pool's deadline. A process
 * writes each group that any of its slots wants; 0 is for a slot that wants no tasks.
 */
void task_feed_switch(struct task_feed *feed, unsigned slot, unsigned groups);
/* The slot has no targets any more. */
void task_feed_clear_slot(struct task_feed *feed, unsigned slot);

/* Reads every buffer, and publishes the watermark. Returns how soon to call it again. */
uint64_t task_feed_drain(struct task_feed *feed, uint64_t now, uint64_t watermark);
