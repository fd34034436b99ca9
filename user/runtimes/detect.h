/*
 * Finds the runtimes among a process's mappings. A worker looks into each file once, however many
 * processes map it, and the module keeps what was found. Any thread.
 */
#pragma once

#include "runtimes/runtime.h"

/* The modules are borrowed from the mappings. Zeroed is empty. */
struct runtime_files {
    ARRAY(struct runtime_file) found; /* one for each runtime, in the registry's order */
    struct runtime_file jitdump;      /* it has no finding */
    bool is_partial;                  /* a file could not be looked into; a later search may */
};

/* Waits for the first look into each file, until the pool's deadline. */
struct runtime_files runtime_files_find(const struct mapping *mappings, size_t count);
void runtime_files_deinit(struct runtime_files *files);

/* Whether the file is known to hold any runtime. Waits as runtime_files_find does. */
bool module_has_runtime(struct module *module);

/* The file of the runtime that names the process's generated code; empty if none does. */
struct runtime_file runtime_files_generator(const struct runtime_files *files);
