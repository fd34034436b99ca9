/*
 * Threads that cannot keep Ringside from exiting.
 *
 * A thread that waits for a request which a FUSE server has read cannot be killed (fs/fuse/dev.c,
 * request_wait_answer), and a process cannot be reaped while it has a thread. The exit itself can
 * hang too, since each close of a FUSE file sends a request. So these threads are in a second
 * process, our child, which shares our memory and our table of descriptors. Locks, malloc and
 * descriptors work across the two as among threads; getpid() differs.
 *
 *   proxy   a thread of ours that sleeps, and lends its stack and thread-local storage
 *   leader  the child's main thread, which borrows them, and waits for either process to end
 *   first   the thread that calls `run`, and may add others
 *
 * If Ringside ends first, in any way, the leader closes the descriptors and mappings that others
 * can notice (pipes, sockets, locks, BPF and perf objects), and exits. If the child is killed or
 * crashes, the proxy ends Ringside in the same way. The child takes no signals, has a process group
 * of its own, sends no SIGCHLD, and is hidden from wait calls without __WALL.
 *
 * Where the system refuses such a child, the proxy calls `run`, and the threads are ordinary ones.
 * The caller owns the handle. Any thread.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <sys/types.h>

struct thread_group;

/*
 * The group lasts until `run` returns, which must first join the threads that it added. `procfs`
 * is as from procfs_open, or negative. After an error, `run` is not called.
 */
int thread_group_start(void (*run)(void *argument, int procfs), void *argument,
                       struct thread_group **result);
/* Starts a thread in the caller's group, with the caller's signal mask. */
int thread_group_add(pthread_t *thread, size_t stack_size, void *(*run)(void *), void *argument);

/* Whether `pid` is the child process of any group of ours. */
bool thread_group_is_ours(int procfs, pid_t pid);
/* 0 if the threads are ordinary ones. */
pid_t thread_group_pid(const struct thread_group *group);
/* Waits until `run` has returned and nothing of the group is left. */
void thread_group_await(struct thread_group *group);
/* Accepts NULL. Never waits: a group that still runs goes on. */
void thread_group_release(struct thread_group *group);
