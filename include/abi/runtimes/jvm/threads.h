/* What only the kernel knows of whether a JVM can take SIGQUIT. See bpf/runtimes/jvm/. */
#pragma once

#include <linux/types.h>

/* HotSpot's own threads, which are known by their names. */
enum rs_jvm_role {
    RS_JVM_VM_THREAD,  /* the only one of them that does not block SIGQUIT */
    RS_JVM_DISPATCHER, /* acts on the signal */
    RS_JVM_SERVICE,    /* starts once the JVM is ready for an attach */
    RS_JVM_ROLES,
};

struct rs_jvm_thread {
    __u32 pid;
    __u32 tid;
    __u64 age;          /* in nanoseconds */
    __u64 quit_handler; /* the address of the process's handler */
    __u8 role;
    __u8 is_frozen;   /* by cgroup v2, under which /proc says that it sleeps */
    __u8 is_at_limit; /* its cgroups or its user may have hardly any more threads */
};
