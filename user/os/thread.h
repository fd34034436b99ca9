/* Threads that take no signals, and a flag that wakes a poll. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

struct thread {
    pthread_t handle;
    bool running;
};

int thread_start(struct thread *thread, const char *name, void *(*run)(void *), void *argument);
/* Does nothing if it was never started. */
void thread_join(struct thread *thread);
/*
 * Lets the calling thread run ahead of busy ones, if that is allowed and the user has chosen no
 * priority. Its children do not inherit this.
 */
void thread_favour_self(void);

/* A descriptor that is readable from wakeup_ring until wakeup_clear. Any thread. */
int wakeup_create(void);
void wakeup_ring(int wakeup);
/* Returns whether it had been rung. */
bool wakeup_clear(int wakeup);
