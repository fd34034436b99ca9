/*
 * One process that tells of tasks, as the feed keeps it. It is idle, or being opened by a worker,
 * or listened to. Nothing here waits, or touches the process but through its shared memory.
 * The feed's lock guards all of it.
 */
#pragma once

#include "async/buffers.h"
#include "sources/tasks/feed.h"
#include "sources/tasks/sessions.h"

/* What all of a feed's programs share. */
struct program_context {
    const struct plugin_host *host;
    unsigned groups[RS_SLOTS]; /* the groups of events that each slot wants now; 0 for no tasks */
    uint64_t watermark;        /* the last that was published */
    size_t full_at;    /* the bytes in the merge when it last began to refuse events; else 0 */
    bool may_overdraw; /* the program that is being read may use the reserve */
    struct async_pool names;
    struct sessions sessions;
};

struct program {
    /* Its `slots` are all that have the process as a target, whether or not they want tasks. */
    struct task_offer offer;
    struct async_lookup *opening;  /* NULL unless a worker has been asked for its buffers */
    struct async_buffers *buffers; /* NULL unless it is listened to through libringside */
    struct task_session *session;  /* NULL unless it is listened to through its runtime; borrowed */
    uint64_t asked_at;             /* when `opening` was asked for */
    uint64_t read_at;              /* when its buffers were last read */
    uint64_t flooding_until;       /* it has lately written more than a modest program does */
    uint32_t audience;             /* the slots in its last TASK_MESSAGE_AUDIENCE */
    bool has_warned;
    size_t charged;
};

/* Starts, redirects or stops listening, by which slots want the program now. */
void program_review(struct program_context *context, struct program *program);
/* Stops listening as of `time`, or of now if that is 0, and frees the program. */
void program_drop(struct program_context *context, struct program *program, uint64_t time);

/* Takes in a finished opening, and reads the buffers. Returns how many events it found. */
size_t program_read(struct program_context *context, struct program *program, uint64_t now);
/* The time up to which no unread event can be waiting for a worker; UINT64_MAX if none is. */
uint64_t program_watermark(const struct program *program);
/* Whether a worker is expected to finish something for the program at any moment. */
bool program_awaits_worker(const struct program *program, uint64_t now);

/* Pushes an event to the merge. An async_round's `put`, whose context is a program_context. */
bool program_put_event(void *context, uint64_t time, const struct task_event *event, bool vital);
