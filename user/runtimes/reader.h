/*
 * Copies the stack of a thread that is not running, with what its runtime adds to that: Python's
 * frames, or the second stack of Go. It only reads memory. One thread at a time.
 */
#pragma once

#include "rundown/sleeper.h"
#include "runtimes/python.h"

/* Zeroed, it knows of no runtime. */
struct runtime_reader {
    bool has_go;
    bool has_python;
    struct python_reader python;
};

void runtime_reader_init(struct runtime_reader *reader, const struct process_facts *facts);
void runtime_reader_deinit(struct runtime_reader *reader);

/* As sleeper_copy. */
struct sleeper *runtime_reader_copy(struct runtime_reader *reader, const struct rs_thread *thread,
                                    size_t limit);
