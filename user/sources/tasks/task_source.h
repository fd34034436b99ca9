/*
 * The merge's source of async task events. It keeps the targets that have libringside's buffers
 * or run .NET, and listens to each for as long as a recording of it wants tasks. Any thread.
 *
 * A process's MESSAGE_TASK_SLOTS says which recordings its later MESSAGE_TASK_EVENTs are for.
 */
#pragma once

#include "async/event.h"
#include "engine/pipeline.h"

struct task_message {
    uint8_t kind;
    uint32_t slots; /* for MESSAGE_TASK_SLOTS, whose event has only a pid */
    struct task_event event;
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

int task_source_create(struct engine *engine, struct task_source **result);
void task_source_destroy(struct task_source *source);

void task_source_offer(struct task_source *source, const struct task_offer *offer);
/* Offers the latest of these mappings that is the library's, or else a .NET runtime. */
void task_source_look(struct task_source *source, struct task_offer offer,
                      const struct mapping *mappings, size_t count);
/* The process ended, or ran another program, at this time. */
void task_source_forget(struct task_source *source, pid_t pid, uint64_t time);

/*
 * When these return, all events for the old setting are in the merge, and the new one is in force.
 * A process writes each group that any of its slots wants; 0 is for a slot that wants no tasks.
 */
void task_source_switch(struct task_source *source, unsigned slot, unsigned groups);
/* The slot has no targets any more. */
void task_source_clear_slot(struct task_source *source, unsigned slot);

/* Reads every buffer, and publishes the watermark. Returns how soon to call it again. */
uint64_t task_source_drain(struct task_source *source, uint64_t now, uint64_t watermark);
