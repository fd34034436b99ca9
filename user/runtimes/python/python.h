/* CPython: what the files of this folder share. No state. */
#pragma once

#include "abi/runtimes/python/layout.h"
#include "base/splits.h"
#include "runtimes/host_walker.h"

extern const struct runtime python_runtime;

/* What a file says of its interpreter, with the file's own addresses. */
struct python_facts {
    struct rs_python layout;
    uint64_t interpreter_modules;   /* where an interpreter has sys.modules */
    uint64_t interpreter_size;      /* 0 before 3.13 */
    struct address_range cold_loop; /* the part of the loop that the compiler has set apart */
};

/* The table's `detect`. */
bool python_detect(const struct file_scan *scan, struct runtime_finding *finding);
/*
 * Sets all but the addresses. `version` is as sys.hexversion, and `table` has the first bytes of
 * _PyRuntime. Returns false for a version that is not known.
 */
bool python_find_layout(uint64_t version, struct cursor table, struct python_facts *facts);
/* Where one process's interpreter keeps things. The file must be usable. */
struct rs_python python_layout(struct runtime_file file);

#define PYTHON_FIRST_MINOR 9
#define PYTHON_LAST_MINOR 15
#define PYTHON_TABLE_SIZE 1024
#define PYTHON_FINAL_RELEASE(minor) (0x030000f0u | (minor) << 16)
