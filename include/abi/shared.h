/*
 * The BPF object's global data: the settings that are fixed at loading, and the state that the
 * programs and the recorder share. Each is one struct, so that both tiers lay it out alike.
 */
#pragma once

#include "abi/threads.h"

#define RS_SETTINGS_SECTION ".rodata.settings"
#define RS_VERSION_SIZE 16

struct rs_settings {
    char compiler[RS_VERSION_SIZE]; /* the version of the clang that built the object */
    __u64 wake_level;               /* bytes in a ring that wake the recorder */
    __u64 code_mask;
    __u32 memo_mask;
    __u32 copy_pages;
    __u32 paged_copy_pages;
    __u32 private_cpus;
    __u32 first_shared_scratch;
    __u32 shared_scratches;
    __u32 walks_runtimes; /* if 0, the verifier drops their walkers as dead code */
    __u32 has_sched_exit; /* the kernel has that tracepoint */
};

/* The argument of the program change_slots. */
struct rs_slots_change {
    __u64 pid;
    __u64 added;
    __u64 removed;
};

/* The recorder as the kernel sees it. */
struct rs_recorder {
    __u64 pid_namespace;
    __u64 cgroup_roots; /* the css_set that has the roots of its cgroup namespace */
    __u64 exec_id;
    __u32 pid_level;
};

struct rs_shared {
    struct rs_slot slots[RS_SLOTS];
    struct rs_recorder recorder;
    /* x86-64's basic tier: where a task's user registers are, from the start of its kernel stack */
    __u32 registers_offset;
    __u32 has_runtimes;      /* set with the first rs_runtimes; until then no stack looks for one */
    __u32 home_cpu;          /* one that has a ring, which a new CPU has not */
    __u32 uninherited_slots; /* bit set of the slots whose targets' children are not targets */
    __u32 user_slots;        /* bit set of the slots that have a user */
    __u64 lost_moves;        /* RS_RECORD_CGROUPs that could not be sent */
    __u64 untracked;         /* children of targets for which `processes` had no room */
    __u64 dropped[RS_SLOTS][RS_RECORD_TYPES]; /* records with no number that found a ring full */
    __u32 named_threads[RS_SLOTS]
                       [RS_SLOT_THREADS]; /* rising ids; the last is repeated to the end */
    struct rs_offcpu_shared offcpu;
    __u32 watched_pid;     /* the process of a snapshot */
    __u32 missed_switches; /* set when one of its threads found no room in the map */

    /* The arguments and results of the programs that the recorder runs itself. */
    struct rs_listing listing;
    __u32 listed_pid; /* 0 for all */
    struct rs_cgroup identified_cgroup;
    __u64 address_to_name;
    char address_name[640]; /* the longest symbol, its offset and size, and a module */
};
