/*
 * Unwinds a stack of Go's in a process's memory, by the stack depths in its program's table. Unlike
 * the unwinding of a copy, it needs only the return addresses, so many stacks take little time or
 * room. It reads the file and the memory on the caller's thread. One thread at a time.
 */
#pragma once

#include "abi/runtimes/go/walk.h"
#include "base/map.h"
#include "runtimes/go/facts.h"

#define GO_TRACEBACK_WINDOW 8192

struct go_traceback {
    struct go_reader reader;
    uint64_t bias;
    struct map sites; /* what the table says of each address so far */
    uint64_t window_start;
    size_t window_size;
    uint8_t window[GO_TRACEBACK_WINDOW];
};

struct go_stack {
    pid_t tid; /* any thread of the process */
    struct go_saved from;
    uint64_t end;
    bool is_interrupted; /* its pc is an instruction about to run, not a return address */
};

struct go_frames {
    size_t count;
    uint64_t addresses[RS_MAX_USER_FRAMES]; /* leaf first, in the running or calling instruction */
};

/* It borrows the file's module. */
void go_traceback_init(struct go_traceback *traceback, struct runtime_file file);
void go_traceback_deinit(struct go_traceback *traceback);

/* Returns why it ended. runtime.morestack is a root. */
enum rs_stop go_traceback_walk(struct go_traceback *traceback, struct go_stack stack,
                               struct go_frames *frames);
