/* Programs that the loader runs itself, to learn what only the kernel knows. */
#pragma once

#include "core/scratch.h"
#include "core/target.h"

/* Returns 1 if it fails. */
SEC("raw_tp")
int identify_recorder(void *context __attribute__((unused)))
{
    struct task_struct *task = current_task();
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    __u32 level = BPF_CORE_READ(pid, level);
    struct upid *upid = upid_at(pid, level);
    struct css_set *roots = BPF_CORE_READ(task, nsproxy, cgroup_ns, root_cset);
    shared.recorder = (struct rs_recorder){.pid_namespace = (__u64)BPF_CORE_READ(upid, ns),
                                           .cgroup_roots = (__u64)roots,
                                           .exec_id = TASK_READ(task, self_exec_id),
                                           .pid_level = level};
    return !arch_find_registers(task);
}

/* The argument is the caller's descriptor of a cgroup's folder. */
SEC("raw_tp")
int identify_cgroup(const __u64 *arguments)
{
    struct task_struct *task = current_task();
    struct file **files = BPF_CORE_READ(task, files, fdt, fd);
    struct file *file = NULL;
    bpf_probe_read_kernel(&file, sizeof(__u64), files + (__u32)arguments[0]);
    struct kernfs_node *node = BPF_CORE_READ(file, f_inode, i_private);
    struct cgroup *cgroup = BPF_CORE_READ(node, priv);
    shared.identified_cgroup.id = BPF_CORE_READ(cgroup, kn, id);
    shared.identified_cgroup.hierarchy = BPF_CORE_READ(cgroup, root, hierarchy_id);
    return 0;
}
