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

/* A descriptor that is readable from bell_ring until bell_clear. Any thread. */
int bell_create(void);
void bell_ring(int bell);
/* Returns whether it had been rung. */
bool bell_clear(int bell);
