/* Who a task is in the recorder's PID namespace, and whether a recording wants it. */
#pragma once

#include "core/state.h"

#define MAX_CGROUP_DEPTH 32
#define MAX_CGROUP_HIERARCHIES 24

/*
 * Pointers in a task are read by BPF_CORE_READ, but for a few on a sample's path. For each direct
 * load of one, on each path to it, the verifier searches the kernel's types for milliseconds.
 */
static __always_inline struct upid *upid_at(const struct pid *pid, __u32 level)
{
    return (void *)pid + bpf_core_field_offset(struct pid, numbers) +
           (__u64)level * bpf_core_type_size(struct upid);
}

/* `ids` is a struct pid. Global, so that its reads take no room on its callers' stacks. */
GLOBAL int number_in_own_namespace(__u64 ids)
{
    struct pid *pid = (struct pid *)ids;
    __u32 level = shared.recorder.pid_level;
    /* In the last moments of its exit, a task has no ids but those of the first namespace. */
    if (!pid || BPF_CORE_READ(pid, level) < level)
        return 0;
    struct upid *upid = upid_at(pid, level);
    return (__u64)BPF_CORE_READ(upid, ns) == shared.recorder.pid_namespace ? BPF_CORE_READ(upid, nr)
                                                                           : 0;
}

static __always_inline __u32 id_in_own_namespace(struct task_struct *task)
{
    return number_in_own_namespace((__u64)BPF_CORE_READ(task, thread_pid));
}

/* 0 for the idle task, and for a task outside the recorder's namespace and those below it. */
static __always_inline __u32 task_tid(struct task_struct *task)
{
    return shared.recorder.pid_level ? id_in_own_namespace(task) : (__u32)TASK_READ(task, pid);
}

static __always_inline __u32 task_pid(struct task_struct *task)
{
    return shared.recorder.pid_level ? id_in_own_namespace(BPF_CORE_READ(task, group_leader))
                                     : (__u32)TASK_READ(task, tgid);
}

static __always_inline __u64 image_of(__u64 start_time, __u64 exec_id)
{
    return start_time + (exec_id << 48);
}

static __always_inline __u64 task_image(struct task_struct *task)
{
    struct task_struct *leader = TASK_READ(task, group_leader);
    return image_of(TASK_READ(leader, start_time), TASK_READ(task, self_exec_id));
}

static __always_inline __u32 task_state(struct task_struct *task)
{
    if (bpf_core_field_exists(task->__state))
        return task->__state;
    return ((struct task_struct___before_5_14 *)task)->state;
}

/* `name` must be aligned. */
static __always_inline void task_read_name(struct task_struct *task, char *name)
{
#ifdef RS_BASIC
    bpf_probe_read_kernel(name, RS_NAME_SIZE, task->comm);
#else
    /* Two loads, where the helper is three calls deep. */
    ((__u64 *)name)[0] = load_word(task->comm);
    ((__u64 *)name)[1] = load_word((void *)task->comm + 8);
#endif
}

static __always_inline bool task_is_on_cpu(struct task_struct *task)
{
    /* Its width differs between kernels. */
    return BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu);
}

/* The one that it runs on or is queued for, or else the one that it last ran on. */
static __always_inline __u32 task_cpu(struct task_struct *task)
{
    struct task_struct___before_5_16 *older = (void *)task;
    if (bpf_core_field_exists(older->cpu))
        return BPF_CORE_READ(older, cpu);
    return BPF_CORE_READ(task, thread_info.cpu);
}

static __always_inline struct cgroup *cgroup_parent(struct cgroup *cgroup)
{
    return (struct cgroup *)BPF_CORE_READ(cgroup, self.parent);
}

/* Named v1 hierarchies have no controller, so this list is the one place that has them all. */
static __always_inline struct list_head *css_set_links(struct css_set *set)
{
    return (void *)set + bpf_core_field_offset(struct css_set, cgrp_links);
}

static __always_inline struct cgroup *cgroup_of_link(struct list_head *node)
{
    struct cgrp_cset_link *link =
        (void *)node - bpf_core_field_offset(struct cgrp_cset_link, cgrp_link);
    return BPF_CORE_READ(link, cgrp);
}

static __always_inline struct cgroup *cgroup_in_hierarchy(struct css_set *set, __u32 hierarchy)
{
    if (hierarchy == 0)
        return BPF_CORE_READ(set, dfl_cgrp);
    struct list_head *head = css_set_links(set);
    struct list_head *node = BPF_CORE_READ(head, next);
    for (int i = 0; i < MAX_CGROUP_HIERARCHIES && node != head; i++) {
        struct cgroup *cgroup = cgroup_of_link(node);
        if ((__u32)BPF_CORE_READ(cgroup, root, hierarchy_id) == hierarchy)
            return cgroup;
        node = BPF_CORE_READ(node, next);
    }
    return NULL;
}

/* Global, so that the verifier goes through the loops once. */
GLOBAL int css_set_is_below(__u64 set, __u32 hierarchy, __u64 id)
{
    struct cgroup *cgroup = cgroup_in_hierarchy((struct css_set *)set, hierarchy);
    for (int i = 0; i < MAX_CGROUP_DEPTH && cgroup; i++) {
        if (BPF_CORE_READ(cgroup, kn, id) == id)
            return true;
        cgroup = cgroup_parent(cgroup);
    }
    return false;
}

static __always_inline bool is_other_users(const struct rs_slot *slot, struct task_struct *task)
{
    return slot->has_user && BPF_CORE_READ(task, real_cred, uid.val) != slot->uid;
}

/* Whichever of the process's threads the slot names. */
static __always_inline bool slot_wants_process(__u64 index, struct task_struct *task,
                                               const struct rs_process *process)
{
    const struct rs_slot *slot = &shared.slots[index];
    if (is_other_users(slot, task))
        return false;
    switch (slot->scope) {
    case RS_SCOPE_ALL:
        return true;
    case RS_SCOPE_CGROUP:
        return css_set_is_below((__u64)BPF_CORE_READ(task, cgroups), slot->cgroup.hierarchy,
                                slot->cgroup.id);
    case RS_SCOPE_COMMAND:
        if (TASK_READ(task, self_exec_id) == shared.recorder.exec_id)
            return false;
        break;
    }
    return process && process->slots >> index & 1;
}

/* A binary search with no branch, of each of which the verifier would follow both ways. */
GLOBAL int slot_names_thread(__u64 index, __u32 tid, __u64 start_time)
{
    __u64 slot = at_most(index, RS_SLOTS - 1);
    const __u32 *tids = shared.named_threads[slot];
    __u64 at = 0;
    for (__u64 step = RS_SLOT_THREADS / 2; step; step /= 2) {
        __s64 beyond = (__s64)tids[at_most(at + step, RS_SLOT_THREADS - 1)] - tid - 1;
        opaque(beyond);
        beyond >>= 63;
        opaque(beyond);
        at += step & beyond;
    }
    /* A later thread may have been given the id of one that has ended. */
    return tids[at_most(at, RS_SLOT_THREADS - 1)] == tid &&
           start_time < shared.slots[slot].threads_named_at;
}

static __always_inline bool slot_wants(__u64 index, struct task_struct *task,
                                       const struct rs_process *process)
{
    return slot_wants_process(index, task, process) &&
           (!shared.slots[index].threads_named_at ||
            slot_names_thread(index, task_tid(task), TASK_READ(task, start_time)));
}

/* Returns the slot's bit if it is in use and wants the current process, which is `pid`. */
GLOBAL int bit_if_wanted(__u64 index, __u32 pid)
{
    __u64 slot = at_most(index, RS_SLOTS - 1);
    if (!shared.slots[slot].in_use)
        return 0;
    return slot_wants_process(slot, current_task(), bpf_map_lookup_elem(&processes, &pid)) << slot;
}

/* The bit set of all such slots, whether or not their gates are open. */
static __always_inline __u32 slots_wanting_current(__u32 pid)
{
    __u32 slots = 0;
    for (__u64 slot = 0; slot < RS_SLOTS; slot++)
        slots |= bit_if_wanted(slot, pid);
    return slots;
}

/*
 * Before Linux 5.11 a hash map's lock does not notice that its own CPU holds it. So a sample, which
 * may come in an NMI, must leave `processes` alone while it interrupts a change to that map.
 */
static __always_inline void count_process_change(int change __attribute__((unused)))
{
#ifdef RS_BASIC
    struct rs_cpu *cpu = this_cpu();
    if (cpu)
        atomic_add(&cpu->process_changes, change);
#endif
}

static __always_inline long process_put(__u32 pid, const struct rs_process *process, __u64 flags)
{
    count_process_change(1);
    long status = bpf_map_update_elem(&processes, &pid, process, flags);
    count_process_change(-1);
    return status;
}

static __always_inline void process_delete(__u32 pid)
{
    count_process_change(1);
    bpf_map_delete_elem(&processes, &pid);
    count_process_change(-1);
}

/* Unmapping is the one change that can make a table wrong, and the side band does not report it. */
static __always_inline void process_watch_code(struct rs_process *process, __u64 pages, __u64 now)
{
    if (pages == process->code_pages)
        return;
    if (pages < process->code_pages)
        process->unmapped_at = now;
    process->code_pages = pages;
}
