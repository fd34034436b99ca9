/* CPython: what the files of this folder share. No state. */
#pragma once

#include "abi/runtimes/python/layout.h"
#include "runtimes/host_walker.h"

extern const struct runtime python_runtime;

/* The table's `detect`. The facts are a struct rs_python with the file's own addresses. */
bool python_detect(const struct file_scan *scan, struct runtime_finding *finding);
/* Where one process's interpreter keeps things. The file must be usable. */
struct rs_python python_layout(struct runtime_file file);
