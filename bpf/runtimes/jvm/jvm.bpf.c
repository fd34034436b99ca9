/*
 * A task iterator that describes HotSpot's own threads. It changes nothing, has no map, and loads
 * in either tier. It is an object of its own, loaded at the first JVM, since fitting its types to
 * the kernel would add a fifth to the start of every recording.
 */
#include "abi/runtimes/jvm/threads.h"
#include "core/kernel.h"

#define MAX_CGROUP_DEPTH 32
#define SIGNAL_QUIT 3
#define LIMIT_OF_PROCESSES 6
#define SPARE_THREADS 8

/* libbpf ignores a name from its "___" on, so these are more fields of the kernel's own types. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct wide_count {
    __s64 counter;
};

struct sighand_struct___jvm {
    struct {
        struct {
            void *sa_handler;
        } sa;
    } action[SIGNAL_QUIT];
};

struct signal_struct___jvm {
    struct {
        unsigned long rlim_cur;
    } rlim[LIMIT_OF_PROCESSES + 1];
};

struct ucounts___jvm {
    struct wide_count rlimit[1]; /* the first is of processes */
};

struct user_struct___jvm {
    atomic_t processes;
};

struct cred___jvm {
    struct {
        __u32 val;
    } uid;
    struct user_struct___jvm *user;
    struct ucounts___jvm *ucounts;
};

struct css_set___jvm {
    struct cgroup_subsys_state *subsys[1];
};

struct pids_cgroup___jvm {
    struct wide_count counter;
    struct wide_count limit;
};

struct task_struct___jvm {
    unsigned frozen : 1;
    struct sighand_struct___jvm *sighand;
    struct signal_struct___jvm *signal;
    struct css_set___jvm *cgroups;
    struct cred___jvm *real_cred;
};

#pragma clang attribute pop

enum cgroup_subsys_id___jvm {
    pids_cgrp_id___jvm
};

static __always_inline bool cgroups_are_full(struct task_struct___jvm *task)
{
    if (!bpf_core_enum_value_exists(enum cgroup_subsys_id___jvm, pids_cgrp_id___jvm))
        return false;
    __u64 index = bpf_core_enum_value(enum cgroup_subsys_id___jvm, pids_cgrp_id___jvm);
    void *states =
        (void *)BPF_CORE_READ(task, cgroups) + bpf_core_field_offset(struct css_set___jvm, subsys);
    struct cgroup_subsys_state *state = NULL;
    bpf_probe_read_kernel(&state, sizeof(__u64), states + index * sizeof(__u64));
    for (int i = 0; i < MAX_CGROUP_DEPTH && state; i++) {
        struct pids_cgroup___jvm *pids = (void *)state;
        if (BPF_CORE_READ(pids, counter.counter) + SPARE_THREADS >
            BPF_CORE_READ(pids, limit.counter))
            return true;
        state = BPF_CORE_READ(state, parent);
    }
    return false;
}

/* The count has moved twice. From Linux 5.14 to 6.0, only the process's own threads are seen. */
static __always_inline __u64 threads_of_user(struct task_struct *task, struct cred___jvm *cred)
{
    if (bpf_core_field_exists(struct ucounts___jvm, rlimit))
        return BPF_CORE_READ(cred, ucounts, rlimit[0].counter);
    if (bpf_core_field_exists(struct user_struct___jvm, processes))
        return BPF_CORE_READ(cred, user, processes.counter);
    return BPF_CORE_READ(task, signal, nr_threads);
}

static __always_inline bool user_is_full(struct task_struct___jvm *task)
{
    struct cred___jvm *cred = BPF_CORE_READ(task, real_cred);
    __u64 limit = BPF_CORE_READ(task, signal, rlim[LIMIT_OF_PROCESSES].rlim_cur);
    bool is_exempt = BPF_CORE_READ(cred, uid.val) == 0;
    return !is_exempt && threads_of_user((void *)task, cred) + SPARE_THREADS > limit;
}

/* Known text folds to constants, so that the object needs no map for it. */
#define IS_NAMED(name, text)                                                      \
    ({                                                                            \
        const union thread_name wanted = {text};                                  \
        (name).words[0] == wanted.words[0] && (name).words[1] == wanted.words[1]; \
    })

union thread_name {
    char text[16];
    __u64 words[2];
};

static __always_inline enum rs_jvm_role jvm_role(struct task_struct *task)
{
    /* Unlike a plain copy, this leaves out what an earlier name left behind the end. */
    union thread_name name = {.words = {0}};
    bpf_probe_read_kernel_str(name.text, sizeof(name.text), task->comm);
    if (IS_NAMED(name, "VM Thread"))
        return RS_JVM_VM_THREAD;
    if (IS_NAMED(name, "Signal Dispatch"))
        return RS_JVM_DISPATCHER;
    return IS_NAMED(name, "Service Thread") ? RS_JVM_SERVICE : RS_JVM_ROLES;
}

/* The task's id in the PID namespace of the listing's reader, who sees no task outside that. */
static __always_inline __u32 id_for_reader(struct task_struct *task)
{
    struct task_struct *reader = (struct task_struct *)bpf_get_current_task();
    __u64 level = BPF_CORE_READ(reader, thread_pid, level);
    struct upid *upid = (void *)BPF_CORE_READ(task, thread_pid) +
                        bpf_core_field_offset(struct pid, numbers) +
                        level * bpf_core_type_size(struct upid);
    return BPF_CORE_READ(upid, nr);
}

SEC("iter/task")
int list_jvm_threads(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    enum rs_jvm_role role = task ? jvm_role(task) : RS_JVM_ROLES;
    if (role == RS_JVM_ROLES)
        return 0;
    struct task_struct___jvm *more = (void *)task;
    struct rs_jvm_thread thread;
    __builtin_memset(&thread, 0, sizeof(thread));
    thread.pid = id_for_reader(BPF_CORE_READ(task, group_leader));
    thread.tid = id_for_reader(task);
    thread.age = bpf_ktime_get_ns() - BPF_CORE_READ(task, start_time);
    thread.quit_handler =
        (__u64)BPF_CORE_READ(more, sighand, action[SIGNAL_QUIT - 1].sa.sa_handler);
    thread.role = role;
    thread.is_frozen = BPF_CORE_READ_BITFIELD_PROBED(more, frozen);
    thread.is_at_limit = cgroups_are_full(more) || user_is_full(more);
    bpf_seq_write(context->meta->seq, &thread, sizeof(thread));
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
