#include "output/describe.h"

#include "os/boot.h"
#include "os/cgroup_paths.h"
#include "os/cpus.h"
#include "os/release.h"

void describe_host(struct trace_start *start, struct utsname *system)
{
    struct cpus online = {0};
    cpus_online(&online);
    uname(system);
    start->host = trace_text(system->nodename);
    start->boot = trace_text(boot_describe()->id);
    start->pid_namespace = boot_describe()->pid_namespace;
    start->kernel = trace_text(system->release);
    start->machine = trace_text(system->machine);
    start->os = trace_text(release_of_host());
    start->cpus = cpus_count(&online);
    start->recorder = trace_text("ringside " RINGSIDE_VERSION);
}

struct trace_record describe_process(const struct process_facts *facts,
                                     struct containers *containers, int procfs)
{
    const char *path = cgroup_line_path(facts->cgroup);
    const struct container *home = containers_find(containers, procfs, facts->pid, path);
    struct trace_process fields = {.pid = (uint64_t)facts->pid,
                                   .parent = (uint64_t)facts->parent,
                                   .command = trace_text(facts->command),
                                   .cgroup = trace_text(path),
                                   .container = trace_text(home->id),
                                   .container_name = trace_text(home->name),
                                   .pod = trace_text(home->pod),
                                   .namespace = trace_text(home->namespace),
                                   .node = trace_text(containers->options.node)};
    if (path && *facts->cgroup != '0')
        fields.hierarchy = (struct trace_bytes){facts->cgroup, (size_t)(path - facts->cgroup)};
    return (struct trace_record){.type = TRACE_PROCESS, .process = fields};
}

struct trace_record describe_mapping(pid_t pid, const struct mapping *mapping)
{
    struct trace_mapping fields = {.pid = (uint64_t)pid,
                                   .start = mapping->start,
                                   .size = mapping->end - mapping->start,
                                   .offset = mapping->module->inode ? mapping->offset : 0,
                                   .program = mapping->is_program};
    return (struct trace_record){.type = TRACE_MAPPING, .mapping = fields};
}
