/*
 * The tasks of each process as of the last event: which thread runs which, and where the others
 * wait. Events come in time order, from any runtime. What it cannot be sure of after a gap, it
 * forgets, and a task is known again from its next resume. One thread at a time.
 */
#pragma once

#include "async/event.h"

enum task_news_type {
    TASK_NEWS_CREATED,
    TASK_NEWS_SPAN, /* it waited at `names.stack` and then ran, until now */
    TASK_NEWS_ENDED,
    TASK_NEWS_LISTED, /* for a snapshot; the model itself does not tell this */
    TASK_NEWS_COUNTS,
};

/* What a trace is to say. The names are borrowed. */
struct task_news {
    uint8_t type;
    uint8_t outcome;
    uint32_t pid;
    uint32_t tid; /* 0 if there is none, or it is not known */
    uint64_t task;
    struct task_names names;
    union {
        uint64_t parent;
        uint64_t duration; /* 0 if its start was not seen */
        uint64_t age;      /* of its wait or its run */
        struct {
            uint64_t waited;
            uint64_t running;
        };
        struct {
            struct task_counts counts;
            uint64_t forgotten; /* waiting tasks that there was no room for */
        };
    };
};

/* Zeroed, but for the first three, is empty. */
struct task_model {
    void (*tell)(void *context, uint64_t time, const struct task_news *news);
    void *context;
    size_t limit; /* bytes. Past it, a process that has more than its share loses waiting tasks */

    size_t bytes;
    struct map processes;
};

void task_model_deinit(struct task_model *model);

/* Takes over the event's references. */
void task_model_apply(struct task_model *model, uint64_t time, const struct task_event *given);
/*
 * Tells of a process's waits and runs up to now, as for the end of a trace. They go on from there.
 */
void task_model_settle(struct task_model *model, uint64_t time, uint32_t pid);
/* Frees what gaps have made unsure. Call it now and then. */
void task_model_sweep(struct task_model *model);

/* The names are borrowed until the model next changes. */
struct task_view {
    uint64_t task; /* 0 if the thread runs none */
    uint32_t tid;  /* 0 while it waits */
    uint64_t since;
    struct task_names names;
    struct task_dispatch dispatch;
};

/* What a thread is doing, and has been `since`. The labels are the task's and the thread's. */
struct task_view task_model_thread(struct task_model *model, uint32_t pid, uint32_t tid);
/* Every task that is known of a process, with when its wait or run began. */
void task_model_visit(const struct task_model *model, uint32_t pid,
                      void (*visit)(void *context, const struct task_view *view), void *context);
