/*
 * Copies the stack of a thread that is not running, with what its runtimes add to that: frames of
 * their own, or a second stack. It reads the target's memory on the caller's thread, so it belongs
 * on a worker. One thread at a time.
 */
#pragma once

#include "rundown/sleeper.h"
#include "runtimes/runtime.h"

struct reading_runtime {
    struct runtime_file file; /* with a reference to its module */
    void *state;
};

/* For the threads of one process. Zeroed, it knows of no runtime. */
struct runtime_reader {
    ARRAY(struct reading_runtime) runtimes;
    struct thread_reading reading; /* kept for its buffers */
};

void runtime_reader_init(struct runtime_reader *reader, const struct process_facts *facts);
void runtime_reader_deinit(struct runtime_reader *reader);

/* As sleeper_copy. */
struct sleeper *runtime_reader_copy(struct runtime_reader *reader, const struct rs_thread *thread,
                                    size_t limit);
