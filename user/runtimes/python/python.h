/* CPython: what the files of this folder share. No state. */
#pragma once

#include "abi/runtimes/python/layout.h"
#include "runtimes/runtime.h"

extern const struct runtime python_runtime;

/* The table's `detect`. The facts are a struct rs_python with the file's own addresses. */
bool python_detect(const struct file_scan *scan, struct runtime_finding *finding);
/* Where one process's interpreter keeps things. The file must be usable. */
struct rs_python python_layout(struct runtime_file file);

/* The table's `read_thread` and `close_reader`. */
int python_read_thread(void **state, struct runtime_file file, struct thread_reading *reading);
void python_close_reader(void *state);
