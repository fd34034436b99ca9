/*
 * What a runtime says about its tasks: the input of the task model, whatever the transport.
 *
 * Frames and labels never change once made, and are counted references that any thread may hold
 * and release. A table of frames belongs to the one thread that produces events with it.
 */
#pragma once

#include <stdatomic.h>

#include "base/map.h"

/* An await point in an async function. With its callers, a logical stack. */
struct task_frame {
    atomic_uint references;
    uint32_t depth;
    uint32_t line; /* 0 if unknown, and the file is then "" */
    struct task_frame *caller;
    uint64_t site; /* a hash of the function, the file and the line */
    uint64_t path; /* a hash of that and of its callers */
    const char *file;
    char function[];
};

/* No stack that a table gives out is deeper. */
#define TASK_MAX_DEPTH 256

/* Keeps each stack once. Zeroed, but for the limit, is empty. */
struct task_frames {
    size_t limit; /* bytes */
    size_t bytes;
    struct map by_path;
};

void task_frames_deinit(struct task_frames *frames);
/* The result is borrowed until the next sweep. NULL if the table is full or the stack too deep. */
struct task_frame *task_frames_get(struct task_frames *frames, struct task_frame *caller,
                                   const char *function, const char *file, uint32_t line);
/* The same for the place that another frame is at, which is quicker. */
struct task_frame *task_frames_again(struct task_frames *frames, struct task_frame *caller,
                                     const struct task_frame *place);
/* Forgets the frames that nothing else holds. */
void task_frames_sweep(struct task_frames *frames);

/* `key=value` lines. */
struct task_labels {
    atomic_uint references;
    uint32_t size;
    char text[];
};

/* NULL for no text, or without memory. */
struct task_labels *task_labels_create(const void *text, size_t size);

/* Whoever queues labels takes this much more room, so that the queue's limit covers them. */
static inline size_t task_labels_size(const struct task_labels *labels)
{
    return labels ? sizeof(*labels) + labels->size : 0;
}

/* These four accept NULL. */
struct task_frame *task_frame_hold(struct task_frame *frame);
void task_frame_release(struct task_frame *frame);
struct task_labels *task_labels_hold(struct task_labels *labels);
void task_labels_release(struct task_labels *labels);

/* All that names a task. Any member may be NULL. */
struct task_names {
    struct task_frame *kind; /* only its function counts */
    struct task_frame *stack;
    struct task_labels *labels;
};

struct task_names task_names_hold(struct task_names names);
void task_names_release(struct task_names names);

enum task_event_type {
    TASK_CREATED,   /* kind, stack. Its parent is the task that runs on the thread */
    TASK_RESUMED,   /* kind, stack, labels, dispatch. For a task that runs, it corrects those */
    TASK_MOVED,     /* stack, dispatch.top: the running task is in another function */
    TASK_SUSPENDED, /* stack */
    TASK_COMPLETED, /* kind, outcome */
    TASK_LABELLED,  /* labels */
    /* These have no task. */
    TASK_THREAD_LABELLED, /* labels */
    TASK_THREAD_GAP,      /* events of the thread are missing, from now until its next one */
    TASK_THREAD_COUNTS,   /* counts, since the thread's last such event */
    TASK_THREAD_ENDED,
    TASK_PROCESS_ENDED, /* or it is no longer listened to */
};

enum task_outcome {
    TASK_DONE,
    TASK_FAILED,
    TASK_CANCELLED,
};

/*
 * Return addresses. The logical stack replaces the physical frames from the one that returns to
 * `root` to the one that returns to `top`. With both 0 it goes before the whole physical stack.
 */
struct task_dispatch {
    uint64_t root;
    uint64_t top;
};

struct task_counts {
    uint64_t events;
    uint64_t lost;
};

/* A thread's id with this bit only tells it from others: it ended before its real one was known. */
#define TASK_UNKNOWN_THREAD 0x80000000u

struct task_event {
    uint8_t type;
    uint8_t outcome;
    uint32_t pid;
    uint32_t tid;
    uint64_t task; /* not 0, and unique in its process */
    struct task_names names;
    union {
        struct task_dispatch dispatch;
        struct task_counts counts;
    };
};
