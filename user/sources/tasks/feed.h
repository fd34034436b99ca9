/*
 * Brings async task events into the merge. It keeps the targets that have libringside's buffers or
 * a runtime that tells of tasks, and listens to each for as long as a recording of it wants tasks.
 * Any thread.
 */
#pragma once

#include "async/event.h"
#include "engine/plugin.h"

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

/* That a process is a target of these slots, and has this mapping, was true at `time`. */
struct task_offer {
    pid_t pid;
    pid_t tid;
    uint32_t slots;
    uint64_t time;
    uint64_t start;
    uint64_t end;
    uint64_t inode;
    bool is_dotnet; /* it has no such mapping, and the inode is its runtime's */
    bool just_made; /* the merge has not passed `time` */
};

struct task_feed;

int task_feed_create(const struct plugin_host *host, struct task_feed **result);
void task_feed_destroy(struct task_feed *feed);

void task_feed_offer(struct task_feed *feed, const struct task_offer *offer);
/* Offers the latest of these mappings that is the library's, or else a .NET runtime. */
void task_feed_look(struct task_feed *feed, struct task_offer offer, const struct mapping *mappings,
                    size_t count);
/* The process ended, or ran another program, at this time. */
void task_feed_forget(struct task_feed *feed, pid_t pid, uint64_t time);

/*
 * When these return, all events for the old setting are in the merge, and the new one is in force.
 * A process writes each group that any of its slots wants; 0 is for a slot that wants no tasks.
 */
void task_feed_switch(struct task_feed *feed, unsigned slot, unsigned groups);
/* The slot has no targets any more. */
void task_feed_clear_slot(struct task_feed *feed, unsigned slot);

/* Reads every buffer, and publishes the watermark. Returns how soon to call it again. */
uint64_t task_feed_drain(struct task_feed *feed, uint64_t now, uint64_t watermark);
