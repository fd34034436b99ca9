/*
 * A recorder of async tasks in small: it reads a process's buffers, sorts the events and feeds the
 * task model. Only the main thread may use it. Zeroed is detached.
 */
#pragma once

#include "async/buffers.h"
#include "async/model.h"
#include "support/test.h"

struct heard {
    uint64_t time;
    size_t order;
    struct task_event event;
};

struct listener {
    struct async_buffers *buffers;
    struct task_model model;
    ARRAY(struct heard) queue;
    size_t applied;
    size_t quota;
    uint64_t skew;      /* added to the time of a round, to stand for waiting */
    uint64_t watermark; /* for the next round */
    uint64_t time;
    size_t news[TASK_NEWS_COUNTS + 1];
    size_t outcomes[TASK_CANCELLED + 1];
    struct task_counts counts;
    uint64_t forgotten;
    struct task_news last[TASK_NEWS_COUNTS + 1]; /* without their names */
    struct buffer text;
};

extern struct async_pool listener_pool;

/* A descriptor for the process's shared memory. Skips the test without the right to open it. */
int listener_open(pid_t pid);
/* Takes over the descriptor. */
int listener_adopt(struct listener *listener, int fd, pid_t pid, unsigned groups, bool just_made);
void listener_attach(struct listener *listener, pid_t pid);
void listener_detach(struct listener *listener);

/* The pool that all listeners share. It lasts until the program exits. */
struct workers *listener_workers(void);
/* Waits for the jobs that the pool has for this process. */
void listener_await_jobs(pid_t pid);
/* Waits until no worker is giving memory back. */
void listener_wait_for_reclaim(void);

void listener_read(struct listener *listener);
void listener_apply_until(struct listener *listener, uint64_t time);
/* Both. */
void listener_catch_up(struct listener *listener);

/* Such as `serve:12;query [route=/a]`; "" if the thread has nothing. Valid until the next call. */
const char *listener_describe(struct listener *listener, pid_t pid, pid_t tid);
size_t listener_count_tasks(const struct listener *listener, pid_t pid);
