/* CPython: where a version keeps things, and the frames of a thread that is not running. */
#pragma once

#include "abi/runtimes/python/layout.h"
#include "abi/threads.h"
#include "runtimes/kind.h"

/* Reads only the file. */
int python_describe_library(struct library library, struct rs_python *python,
                            struct error *problem);

/* Reads the threads of one process. Zeroed is new, but for `python`. One thread at a time. */
struct python_reader {
    struct rs_python python;
    struct map threads;
    /* Of the last thread: its words, and descriptions of their code. */
    struct buffer words;
    struct buffer notes;
    enum rs_stop stop;
};

void python_reader_deinit(struct python_reader *reader);
int python_read_thread(struct python_reader *reader, const struct rs_thread *thread);
