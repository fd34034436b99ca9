/*
 * Reports a process's change of cgroup. The record has the new path, since the process and
 * the cgroup may both be gone before the recorder could look in /proc.
 */
#pragma once

#include "abi/cgroups.h"
#include "core/ring.h"
#include "core/target.h"

/* A fork's program may be preempted by a move's, so each has its own space. */
enum move_cause {
    MOVED_BY_WRITE,
    MOVED_BY_FORK,
};

struct move_space {
    struct rs_cgroup_change change;
    /* The state of the loops. */
    __u32 index;
    __u32 containers; /* how many names of the path are containers' */
    __u64 best_rank;
    struct cgroup *best;
    struct cgroup *cgroup;
    struct cgroup *root; /* of the recorder's cgroup namespace, in the hierarchy of `cgroup` */
    struct list_head *own_link;
    struct list_head *own_links;
    struct list_head *root_link;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, MOVED_BY_FORK + 1);
    __type(key, __u32);
    __type(value, struct move_space);
} move_spaces SEC(".maps");

static __always_inline struct move_space *move_space_of(__u32 index)
{
    return bpf_map_lookup_elem(&move_spaces, &index);
}

static __always_inline void cgroup_name_read(void *to, __u32 size, const char *from)
{
    bpf_probe_read_kernel(to, size, from);
}

/* Takes the cgroup or the root, whichever is deeper, to its parent. Returns whether that is all. */
GLOBAL int path_climb(__u32 index)
{
    struct move_space *space = move_space_of(index);
    if (!space || space->cgroup == space->root || space->change.path.size >= RS_CGROUP_PATH_SIZE)
        return true;
    struct cgroup *cgroup = space->cgroup;
    struct cgroup *root = space->root;
    if (BPF_CORE_READ(root, level) > BPF_CORE_READ(cgroup, level)) {
        space->root = cgroup_parent(root);
        space->change.path.ups++;
        return false;
    }
    char *end = &space->change.path.names[at_most(space->change.path.size, RS_CGROUP_PATH_SIZE)];
    const char *name = BPF_CORE_READ(cgroup, kn, name);
    int size = (int)bpf_probe_read_kernel_str(end, RS_CGROUP_NAME_SIZE, name);
    if (size <= 0)
        return true;
    space->change.path.size += size;
    space->cgroup = cgroup_parent(cgroup);
    space->containers += cgroup_name_find_id(name, size - 1) >= 0;
    return false;
}

static __always_inline bool climb_once(__u64 turn __attribute__((unused)), struct move_space *space)
{
    return path_climb(space->index);
}
DEFINE_LOOP(climb_to_root, 2 * MAX_CGROUP_DEPTH, climb_once, struct move_space *)

static __always_inline bool try_next_root(__u64 turn __attribute__((unused)),
                                          struct move_space *space)
{
    struct list_head *link = space->root_link;
    link = space->root_link = BPF_CORE_READ(link, next);
    struct cgroup *cgroup = space->cgroup;
    struct cgroup *root = space->root = cgroup_of_link(link);
    return BPF_CORE_READ(root, root) == BPF_CORE_READ(cgroup, root);
}
DEFINE_LOOP(find_root, MAX_CGROUP_HIERARCHIES, try_next_root, struct move_space *)

/* Fills in the path, as the recorder's /proc would give it. Returns whether it is whole. */
GLOBAL int path_describe(__u32 index, __u64 cgroup)
{
    struct move_space *space = move_space_of(index);
    if (!space)
        return false;
    space->cgroup = (struct cgroup *)cgroup;
    space->root_link = css_set_links((struct css_set *)shared.recorder.cgroup_roots);
    space->change.path.ups = space->change.path.size = space->containers = 0;
    find_root(space);
    climb_to_root(space);
    return space->cgroup == space->root;
}

/* Keeps the best of a process's cgroups, by cgroup_rank. Returns true at the end. */
GLOBAL int move_rank_next(__u32 index)
{
    struct move_space *space = move_space_of(index);
    if (!space)
        return true;
    struct list_head *link = space->own_link;
    link = space->own_link = BPF_CORE_READ(link, next);
    if (link == space->own_links)
        return true;
    struct cgroup *cgroup = cgroup_of_link(link);
    path_describe(index, (__u64)cgroup);
    __u32 length = space->change.path.size + space->change.path.ups * (sizeof("/..") - 1);
    __u64 rank = cgroup_rank(space->containers, length, BPF_CORE_READ(cgroup, root, hierarchy_id));
    if (rank >= space->best_rank) {
        space->best_rank = rank;
        space->best = cgroup;
    }
    return false;
}

static __always_inline bool rank_once(__u64 turn __attribute__((unused)), struct move_space *space)
{
    return move_rank_next(space->index);
}
DEFINE_LOOP(rank_cgroups, MAX_CGROUP_HIERARCHIES, rank_once, struct move_space *)

static __always_inline void report_move(__u32 pid, struct css_set *set, enum move_cause cause)
{
    struct move_space *space = move_space_of(cause);
    struct rs_cpu *cpu = this_cpu();
    if (!space || !cpu)
        return;
    space->index = cause;
    space->best_rank = 0;
    space->own_link = space->own_links = css_set_links(set);
    rank_cgroups(space);
    bool is_whole = path_describe(cause, (__u64)space->best);
    space->change.path.hierarchy = (__u16)space->best_rank;
    __u64 size = __builtin_offsetof(struct rs_cgroup_change, path.names) +
                 at_most(space->change.path.size, sizeof(space->change.path.names));
    writer_enter(cpu);
    space->change.header =
        (struct rs_record){.type = RS_RECORD_CGROUP, .pid = pid, .time = bpf_ktime_get_ns()};
    if (!is_whole || !ring_send(&space->change.header, size, false))
        atomic_add(&shared.lost_moves, 1);
    writer_leave(cpu);
}

/* A process counts as being where its main thread is, as in /proc. */
SEC("raw_tp/cgroup_attach_task")
int on_change_cgroup(const __u64 *arguments)
{
    struct task_struct *task = (void *)arguments[2];
    __u32 pid = BPF_CORE_READ(task, group_leader) == task ? id_in_own_namespace(task) : 0;
    if (pid && !(BPF_CORE_READ(task, flags) & PF_EXITING))
        report_move(pid, BPF_CORE_READ(task, cgroups), MOVED_BY_WRITE);
    return 0;
}

/* clone3 can start a child in another cgroup, as systemd and runc have it do, with no move. */
static __always_inline void report_birthplace(struct task_struct *parent, struct task_struct *child,
                                              __u32 pid)
{
    struct css_set *set = BPF_CORE_READ(child, cgroups);
    if (set != BPF_CORE_READ(parent, group_leader, cgroups))
        report_move(pid, set, MOVED_BY_FORK);
}
