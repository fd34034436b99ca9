/* Writes the records that describe processes to outputs. The dispatch thread's. */
#pragma once

#include "engine/routes.h"
#include "os/containers.h"

struct process_reports {
    const struct routes *routes;
    int procfs; /* borrowed */
    struct containers containers;
};

void report_thread(const struct process_reports *reports, uint64_t outputs, pid_t pid, pid_t tid,
                   const char *name);
void report_mapping(const struct process_reports *reports, uint64_t outputs, pid_t pid,
                    const struct mapping *mapping);
/* Its command, parent and container. */
void report_process(struct process_reports *reports, uint64_t outputs,
                    const struct process *process);
/* The process, and each of its threads and mappings. */
void report_facts(struct process_reports *reports, uint64_t outputs,
                  const struct process_facts *facts, enum queue_priority priority);
