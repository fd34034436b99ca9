/*
 * The names of the main threads that a trace has given, so that it can give them again after a
 * reset. Zeroed is empty. Not thread-safe.
 */
#pragma once

#include "base/map.h"
#include "trace/records.h"

struct process_name {
    char text[16];
};

struct process_names {
    struct map by_pid; /* to a struct process_name */
};

void process_names_deinit(struct process_names *names);
size_t process_names_bytes(const struct process_names *names);

/* Takes any record, in the trace's order. Past `limit` bytes, no new process is remembered. */
void process_names_follow(struct process_names *names, const struct trace_record *record,
                          size_t limit);
/* Empty if it is not known. */
struct process_name process_names_find(const struct process_names *names, uint64_t pid);
