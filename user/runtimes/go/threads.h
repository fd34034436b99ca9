/* Reads the threads of a Go process that are not running. As runtime.h says of `read_thread`. */
#pragma once

#include "runtimes/runtime.h"

/*
 * Finds the stack that the thread is on, and the one that it came from, which is its goroutine's or
 * its own. Adds the goroutine's labels, and its frames if the thread is growing its stack.
 */
int go_read_thread(void **reader, struct runtime_file file, struct thread_reading *reading);

/* Adds the word and the note of the labels that a `g` points to. `walker` is a host walker. */
int go_read_labels(void **walker, struct runtime_file file, uint64_t labels,
                   struct thread_reading *reading);
