#include "engine/process_reports.h"

#include "output/describe.h"

static struct trace_record describe_thread(pid_t pid, pid_t tid, const char *name)
{
    return (struct trace_record){.type = TRACE_THREAD,
                                 .thread = {(uint64_t)pid, (uint64_t)tid, trace_text(name)}};
}

void report_thread(const struct process_reports *reports, uint64_t outputs, pid_t pid, pid_t tid,
                   const char *name)
{
    routes_put(reports->routes, outputs, describe_thread(pid, tid, name), NULL, QUEUE_DROPPABLE);
}

void report_mapping(const struct process_reports *reports, uint64_t outputs, pid_t pid,
                    const struct mapping *mapping)
{
    routes_put(reports->routes, outputs, describe_mapping(pid, mapping), mapping->module,
               QUEUE_DROPPABLE);
}

void report_process(struct process_reports *reports, uint64_t outputs,
                    const struct process *process)
{
    struct process_facts facts = {.pid = process->pid,
                                  .parent = process->parent,
                                  .command = process->command,
                                  .cgroup = process->cgroup};
    if (outputs)
        report_facts(reports, outputs, &facts, QUEUE_DROPPABLE);
}

void report_facts(struct process_reports *reports, uint64_t outputs,
                  const struct process_facts *facts, enum queue_priority priority)
{
    const struct routes *routes = reports->routes;
    routes_put(routes, outputs, describe_process(facts, &reports->containers, reports->procfs),
               NULL, priority);
    array_for_each(thread, &facts->threads)
        routes_put(routes, outputs, describe_thread(facts->pid, thread->tid, thread->name), NULL,
                   priority);
    array_for_each(mapping, &facts->mappings)
        routes_put(routes, outputs, describe_mapping(facts->pid, mapping), mapping->module,
                   priority);
}
