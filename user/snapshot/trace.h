/* Unwinds an instant's stacks and writes them as a trace. Private to snapshot. */
#pragma once

#include "model/binary.h"
#include "model/process.h"
#include "runtimes/parked.h"
#include "snapshot/snapshot.h"

struct snapshot_source {
    int procfs;
    struct module_cache *modules;
    const struct process_facts *facts; /* with the mappings of the instant */
    const struct instant *instant;
    const struct snapshot *snapshot; /* with its threads, but not yet their frames */
    struct kernel *kernel;
    const struct parked_list *parked;
    bool no_runtimes;
};

/*
 * Writes one sample for each thread, in order, and then the tasks. The modules must be released
 * before `binaries`.
 */
int snapshot_write_trace(const struct snapshot_source *source, struct binary_cache *binaries,
                         int fd);
