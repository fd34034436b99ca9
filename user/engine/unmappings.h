/*
 * Finds the files that processes have unmapped, so that they can be closed. Nothing reports munmap,
 * and a process that sleeps has no samples to show it. So every few seconds a worker reads the size
 * of each one's code, and the mappings of those whose size is unexpected. Nothing here waits.
 * Zeroed is idle. The dispatch thread's.
 */
#pragma once

#include "engine/plugin.h"
#include "os/pid_list.h"
#include "rundown/reading.h"

#define UNMAPPINGS_READINGS 32

struct unmappings_reading {
    pid_t pid;
    uint64_t code_size;
    struct process_reading *reading;
};

struct unmappings {
    uint64_t due;
    struct pid_list pids;
    struct code_sizes *sizes; /* of `pids`; NULL between rounds */
    struct unmappings_reading readings[UNMAPPINGS_READINGS];
    size_t reading_count;
};

void unmappings_deinit(struct unmappings *unmappings);

/* Sets `gone_at` in the mappings found to be gone. `processes` is by PID. Call it every second. */
void unmappings_look(struct unmappings *unmappings, const struct engine_resources *resources,
                     const struct map *processes);
