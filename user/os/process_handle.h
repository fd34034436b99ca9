/*
 * One very process, whoever has its PID later: its folder in /proc, its root and its memory. All
 * that it shows is its own to forge. process_root.h opens paths inside its root.
 *
 * The caller owns the struct. Once it is open, any thread may use it. A call that "may wait" does
 * so while the process is stuck in an exec or holds its memory's lock, and belongs on a worker.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"

struct process_handle {
    pid_t pid;
    int folder;
    /* Set by process_handle_open. */
    pid_t inner_pid; /* as it knows itself */
    uid_t user;
    uint64_t start_ticks;
    int root;
    int memory;       /* -1 if its owner's file mode keeps us out */
    pid_t memory_tid; /* the thread through which memory is read without `memory`; or 0 */
};

#define PROCESS_HANDLE_EMPTY ((struct process_handle){.folder = -1, .root = -1, .memory = -1})

/* Pins the folder of a process or thread. Never waits. Deinit is safe after a failure. */
int process_handle_init(struct process_handle *process, int procfs, pid_t pid);
/* Adds its root, memory and identity. `tid` is any of its threads that lives. May wait. */
int process_handle_open(struct process_handle *process, pid_t tid);
/* May wait if it is open: the root can be the last use of a file system. */
void process_handle_deinit(struct process_handle *process);

/* False once it has been reaped. Never waits. */
bool process_handle_exists(const struct process_handle *process);
/* False once it has ended or, if the handle is open, started another program. May wait. */
bool process_handle_is_alive(const struct process_handle *process);
/*
 * Empties the handle if the process has nothing at `landmark`, unless that is 0. A forked child
 * has often started another program by the time that its samples arrive. May wait.
 */
void process_handle_confirm(struct process_handle *process, uint64_t landmark);

/* Reads its memory. Returns the bytes that could be read. May wait. */
size_t process_handle_read_some(const struct process_handle *process, uint64_t address, void *out,
                                size_t size);
/* Returns whether all of `size` could be read. May wait. */
bool process_handle_read(const struct process_handle *process, uint64_t address, void *out,
                         size_t size);
/* 0 if it cannot be read. May wait. */
uint64_t process_handle_word(const struct process_handle *process, uint64_t address);
/*
 * Reads the memory of whichever thread has this id, for a caller that has stopped the thread or
 * checks it afterwards. Returns the bytes that could be read. May wait, also for a userfaultfd.
 */
size_t process_read_thread_memory(pid_t tid, uint64_t address, void *out, size_t size);

/* Reads the first MiB of a file in its folder. May wait. */
int process_handle_load(const struct process_handle *process, const char *name, struct buffer *out);
/* Reads all of a file in the folder of one of its threads. May wait. */
int process_handle_load_thread(const struct process_handle *process, pid_t tid, const char *name,
                               struct buffer *out);
/*
 * Reads its maps file, through another thread if the main one has exited. Returns that thread's id,
 * or a negative errno with `out` empty. May wait.
 */
pid_t process_handle_load_maps(const struct process_handle *process, struct buffer *out);
/* A variable of its first environment, or "". `storage` holds the result. May wait. */
const char *process_handle_variable(const struct process_handle *process, const char *name,
                                    struct buffer *storage);

/* What follows "\nNAME:\t" in the text of a status file, or "". */
const char *process_status_field(const char *status, const char *name);
/* The effective one of a status file's "Uid" or "Gid". */
uint32_t process_status_effective_id(const char *status, const char *field);
