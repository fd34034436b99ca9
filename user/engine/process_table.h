/*
 * Follows processes through notices and rundowns, and describes each to the outputs that want it.
 * It follows every process that starts in our PID namespace, since any may become a target by
 * joining a cgroup. The dispatch thread's.
 */
#pragma once

#include "engine/cgroup_lines.h"
#include "engine/process_checks.h"
#include "engine/unmappings.h"
#include "stacks/tables.h"

struct process_table_options {
    const struct engine_resources *resources;
    const struct routes *routes;
    struct tables *tables;
    struct containers_options containers;
};

struct process_table {
    const struct routes *routes;
    struct tables *tables;
    const struct engine_resources *resources;
    struct process_reports reports;
    struct process_checks checks;
    struct unmappings unmappings;
    struct cgroup_lines cgroup_lines;
    struct map processes;     /* by PID */
    uint64_t uncertain_until; /* notices before this may be missing */
    uint64_t checked_at;      /* when all were last asked whether they still exist */
    size_t command_bytes; /* of long command lines: those at the last sweep, and all taken since */
};

/* What the options point to is borrowed. */
void process_table_init(struct process_table *table, const struct process_table_options *options);
void process_table_deinit(struct process_table *table);

struct process *process_table_find(const struct process_table *table, pid_t pid);

/* `module` is for a mapping, and else NULL. */
void process_table_notice(struct process_table *table, const struct sideband_event *event,
                          struct module *module);
/* Notices up to this time may be missing. */
void process_table_note_loss(struct process_table *table, uint64_t until);
/* Takes what a rundown for these outputs has read. NULL only without memory. */
struct process *process_table_take_facts(struct process_table *table, uint64_t outputs,
                                         struct process_facts *facts);
void process_table_take_arguments(struct process_table *table, const struct rs_arguments *record);
/* The event's process, read again from /proc if need be. NULL only without memory. */
struct process *process_table_sampled(struct process_table *table,
                                      const struct rs_stack_event *event);
void process_table_change_cgroup(struct process_table *table,
                                 const struct rs_cgroup_change *change);
/* Returns whether the slot has not heard of this death before. */
bool process_table_note_death(struct process_table *table, const struct rs_death *death);
/* These outputs get nothing more about a process until it is sampled again, or in a rundown. */
void process_table_forget(struct process_table *table, uint64_t outputs);

/*
 * Forgets processes that ended a while ago, and mappings that are gone. It reports each of those.
 */
void process_table_sweep(struct process_table *table,
                         void (*on_unmapped)(void *context, pid_t pid, const struct module *module),
                         void *context);
