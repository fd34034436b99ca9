/* The kernel fields that we read. libbpf fits the offsets to the running kernel (CO-RE). */
#pragma once

#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "core/verifier.h"

#define TASK_RUNNING 0
#define TASK_INTERRUPTIBLE 0x1
#define TASK_STOPPED 0x4
#define TASK_TRACED 0x8
#define TASK_WAKING 0x200

#define MMF_HAS_UPROBES (1ul << 19)

#define PF_EXITING 0x4
#define PF_IO_WORKER 0x10
#define PF_KTHREAD 0x200000

/* From an iterator's program: it ends the present read, and the next begins with the same task. */
#define TRY_TASK_AGAIN 1

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
    struct list_head *next;
};

struct upid {
    int nr;
    void *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct return_instance {
    unsigned long stack;
    unsigned long orig_ret_vaddr;
    struct return_instance *next;
};

struct arch_uprobe {
    /* x86-64: for an instruction that is stepped */
    struct {
        __u8 fixups;
        __u8 ilen;
    } defparam;
};

struct uprobe {
    struct arch_uprobe arch;
};

struct uprobe_task {
    struct uprobe *active_uprobe; /* until the kernel has dealt with the end of the step */
    unsigned long vaddr;          /* of the probed instruction that is being stepped */
    unsigned long xol_vaddr;      /* of its copy */
    unsigned long dup_xol_addr;
    struct return_instance *return_instances;
};

struct xol_area {
    unsigned long vaddr;
};

struct uprobes_state {
    struct xol_area *xol_area;
};

struct mm_struct {
    unsigned long exec_vm;
    unsigned long start_code;
    unsigned long start_stack;
    unsigned long arg_start;
    unsigned long arg_end;
    struct uprobes_state uprobes_state;
    unsigned long flags;
    int mm_lock_seq; /* since Linux 6.4, with CONFIG_PER_VMA_LOCK */
};

struct mm_struct___since_6_14 {
    struct {
        unsigned sequence;
    } mm_lock_seq;
};

struct mm_struct___since_6_18 {
    struct {
        unsigned long __mm_flags[1];
    } flags;
};

typedef struct {
    int counter;
} atomic_t;

struct signal_struct {
    int group_exit_code;
    atomic_t live;
    int nr_threads;
};

typedef struct {
    __u32 val;
} kuid_t;

struct cred {
    kuid_t uid;
};

struct kernfs_node {
    const char *name;
    __u64 id;
    void *priv;
};

struct cgroup_root {
    int hierarchy_id;
};

struct cgroup_subsys_state {
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self; /* always the first member */
    int level;
    struct kernfs_node *kn;
    struct cgroup_root *root;
};

struct cgrp_cset_link {
    struct cgroup *cgrp;
    struct list_head cgrp_link;
};

struct css_set {
    struct cgroup *dfl_cgrp;
    struct list_head cgrp_links;
};

struct cgroup_namespace {
    struct css_set *root_cset;
};

struct nsproxy {
    struct cgroup_namespace *cgroup_ns;
};

struct inode {
    void *i_private;
};

struct file {
    struct inode *f_inode;
};

struct fdtable {
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct thread_struct {
    unsigned long fsbase;
};

struct thread_info {
    __u32 cpu;
};

struct task_struct {
    struct thread_info thread_info;
    unsigned int __state;
    void *stack;
    unsigned int flags;
    int on_cpu;
    int exit_state;
    unsigned in_execve : 1;
    unsigned long nvcsw;
    unsigned long nivcsw;
    char comm[16];
    int pid;
    int tgid;
    struct mm_struct *mm;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct signal_struct *signal;
    struct cred *real_cred;
    struct css_set *cgroups;
    struct nsproxy *nsproxy;
    struct files_struct *files;
    __u64 start_time;
    __u64 self_exec_id;
    struct uprobe_task *utask;
    struct thread_struct thread;
};

struct task_struct___before_5_16 {
    unsigned int cpu;
};

struct task_struct___before_5_14 {
    long state;
};

struct perf_event {
    __u64 id;
};

/* What a perf event program's context really is. */
struct bpf_perf_event_data_kern {
    struct perf_event *event;
};

struct bpf_iter_meta {
    struct seq_file *seq;
    __u64 seq_num;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#pragma clang attribute pop

/*
 * Before Linux 5.11 the current task is only an address, through which a program cannot load. So a
 * task that may be the current one is read by TASK_READ. arm64's floor is above that version.
 */
#if defined(RS_BASIC) && defined(__x86_64__)
#define current_task() ((struct task_struct *)bpf_get_current_task())
#define TASK_READ(pointer, field) BPF_CORE_READ(pointer, field)
#else
#define current_task() bpf_get_current_task_btf()
#define TASK_READ(pointer, field) ((pointer)->field)
#endif
