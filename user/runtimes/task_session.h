/*
 * Listens to the async tasks of a process whose runtime tells of them itself, without the SDK.
 *
 * A long job of the pool talks to the runtime, and logs a failure to reach it. The runtime sends
 * its events in batches, so they come late: whoever takes them must hold time back as far as
 * task_session_take says, which is never more than a fixed grace.
 *
 * The caller owns the session. One thread at a time. No call touches the target on that thread.
 */
#pragma once

#include "async/event.h"
#include "model/process.h"

struct runtime;
struct task_session;

/* A process's runtime that tells of tasks. Plain data, which holds no reference. */
struct task_runtime {
    const struct runtime *runtime; /* NULL if the process has none */
    uint64_t id;                   /* the inode of the runtime's file */
};

/* Any thread. The first look into a file waits for a worker, until the pool's deadline. */
struct task_runtime task_session_find(const struct mapping *mappings, size_t count);

struct task_session_options {
    struct task_runtime runtime;
    struct workers *workers; /* borrowed until the start returns, as is `procfs` */
    int procfs;
    pid_t pid;
    size_t limit; /* bytes */
};

/* Never waits. */
int task_session_start(const struct task_session_options *options, struct task_session **result);
/* Events up to now still come. */
void task_session_stop(struct task_session *session);
/* Cancels the job, and does not wait for it. Accepts NULL. Call it before workers_destroy. */
void task_session_destroy(struct task_session *session);

struct task_session_round {
    /* Takes over the event's references if it returns true, as it must for a vital one. */
    bool (*put)(void *context, uint64_t time, const struct task_event *event, bool vital);
    void *context;
    uint64_t now;
};

/* Returns the time up to which all events have been given; UINT64_MAX once no more will come. */
uint64_t task_session_take(struct task_session *session, const struct task_session_round *round);
size_t task_session_bytes(const struct task_session *session);

/* A runtime's side. Its session is a struct whose first member is a struct task_session. */
struct task_session_type {
    int (*start)(const struct task_session_options *options, struct task_session **result);
    void (*stop)(struct task_session *session);
    void (*destroy)(struct task_session *session);
    uint64_t (*take)(struct task_session *session, const struct task_session_round *round);
    size_t (*bytes)(const struct task_session *session);
};

struct task_session {
    const struct task_session_type *type;
};
