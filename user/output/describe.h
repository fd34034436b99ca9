/* The trace records that describe a host and a process. They borrow their text. No state. */
#pragma once

#include <sys/utsname.h>

#include "model/process.h"
#include "os/containers.h"
#include "trace/records.h"

/* Fills in what is not about the recording. `system` is storage. */
void describe_host(struct trace_start *start, struct utsname *system);
/* Valid until `containers` is next used. */
struct trace_record describe_process(const struct process_facts *facts,
                                     struct containers *containers, int procfs);
/* Without its module's id, which the encoder gives. */
struct trace_record describe_mapping(pid_t pid, const struct mapping *mapping);
