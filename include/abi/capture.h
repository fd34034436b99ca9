/*
 * What the BPF programs and the recorder exchange: settings, counters and ring records.
 *
 * Each recording owns a slot. Slots share the programs, the rings and the unwind tables.
 */
#pragma once

#include <linux/types.h>

#include "abi/registers.h"
#include "abi/unwind.h"

#define RS_SLOTS 16
#define RS_EVENTS 8 /* the perf events that one slot may sample */
#define RS_NAME_SIZE 16
#define RS_MAX_KERNEL_FRAMES 127
#define RS_COPY_PAGE 4096u
#define RS_COPY_PAGES 17 /* 64 KiB above the stack pointer, wherever that is in its page */

enum rs_scope {
    RS_SCOPE_PROCESSES, /* those with the slot's bit in rs_process, which children inherit */
    RS_SCOPE_COMMAND,   /* the same, but not the recorder's child before its exec */
    RS_SCOPE_CGROUP,
    RS_SCOPE_ALL,
};

enum rs_unwind {
    RS_UNWIND_AUTO,
    RS_UNWIND_USER,
    RS_UNWIND_FP,
};

struct rs_cgroup {
    __u64 id;
    __u32 hierarchy; /* 0 is cgroup v2 */
    __u32 reserved;
};

struct rs_slot {
    __u32 open; /* the gate */
    __u8 scope;
    __u8 unwind;
    __u8 in_use; /* deaths are reported even while the gate is closed */
    __u8 no_inherit;
    struct rs_cgroup cgroup;
};

struct rs_counter {
    __u64 taken;   /* also the last sequence number given out */
    __u64 dropped; /* found the ring full */
};

/* How a CPU keeps its wait records to a rate. */
struct rs_pace {
    __u64 since;
    __u64 quantum; /* 0 while every wait is sent */
    __u32 records;
    __u32 stacks;
};

#define RS_ACCOUNT_SIZE 1024 /* the kernel's memory for each thread whose waits are recorded */

/* Whole cache lines, so that CPUs share none. */
struct rs_cpu {
    __u64 in_flight;        /* writers that have, or may soon have, a timestamp */
    __u64 woken_at;         /* when a missing table last woke the recorder */
    __u32 unarmed;          /* slots that have no timer here */
    __u8 visited[RS_SLOTS]; /* for each such slot, whether a target has come here */
    __u64 plugged_at;       /* when it last came online or went offline */
    __u64 interrupts;       /* handlers that are running */
    __u64 switched_to;      /* the task that the last switch seen here brought in */
    __u64 process_changes;  /* the basic tier's programs that are changing the map of processes */
    struct rs_pace pace;
    struct rs_counter samples[RS_SLOTS];
    __u64 timer_ids[RS_SLOTS]; /* the perf event of each slot; written by the recorder */
} __attribute__((aligned(64)));

struct rs_process {
    __u32 slots;
    __u32 exited;
    __u64 code_pages;  /* executable pages at the last look */
    __u64 unmapped_at; /* when that number was last seen to fall */
    __u64 exec_id;     /* when it was last seen outside an exec */
    __u64 moved_at;    /* when it last changed cgroup */
};

enum rs_record_kind {
    RS_RECORD_WAKE, /* only wakes the recorder; nothing follows the kind */
    RS_RECORD_SAMPLE,
    RS_RECORD_WAIT,        /* an rs_sample and its frames, and then an rs_wait */
    RS_RECORD_WAIT_STACK,  /* like a sample; for a wait that has only begun */
    RS_RECORD_DEATH,       /* an rs_sample with no frames; its weight is the signal */
    RS_RECORD_PYTHON_CODE, /* an rs_sample with no frames, and then an rs_python_code */
    RS_RECORD_CGROUP,      /* an rs_sample with no frames, and then an rs_cgroup_path */
};

#define RS_CONTAINER_ID_LENGTH 64
#define RS_CGROUP_NAME_SIZE 256
#define RS_CGROUP_PATH_SIZE 1024 /* no name starts past this */

/* The cgroup that a process is in from now on, from the root of the recorder's cgroup namespace. */
struct rs_cgroup_path {
    __u16 hierarchy; /* its id; 0 for v2 */
    __u16 ups;       /* how many times the path starts with "/.." */
    __u32 size;      /* of the names, which is all that is sent of them */
    char names[RS_CGROUP_PATH_SIZE + RS_CGROUP_NAME_SIZE]; /* innermost first; each ends in NUL */
};

/* Followed by the kernel's frames, the user's (both leaf first), and perhaps an rs_copy. */
struct rs_sample {
    __u8 kind;
    __u8 slot;
    __u8 stop;
    __u8 has_copy;
    __u16 kernel_frames;
    __u16 user_frames;
    __u32 pid;
    __u32 tid;
    __u64 time;
    __u64 sequence; /* of this CPU and slot, from 1; lost samples use one up */
    __u64 weight;
    __u64 image;       /* differs after an exec, and for another process with this PID */
    __u64 table_time;  /* rs_table.time of the table that was walked */
    __u64 unmapped_at; /* as in rs_process */
    char name[RS_NAME_SIZE];
};

#define RS_COPY_WHOLE 0xffffffffu /* it has no holes, and may be of any size */

/* Followed by `size` bytes of the stack. */
struct rs_copy {
    struct rs_registers registers;
    __u64 stack_top; /* the stack pointer with which the program started */
    __u64 start;
    __u32 size;
    __u32 readable; /* one bit for each page, from the one that holds `start`; or RS_COPY_WHOLE */
    __u32 first_frame; /* the user frame that the registers belong to */
    __u32 interrupted; /* their pc is an instruction about to run, not a return address */
    /* Behind a handler on a signal stack: the stack that it interrupted. Its bytes come last. */
    __u64 other_start;
    __u32 other_size;
    __u32 codes_size; /* of the rs_python_code records after those, for a thread that was read
                         asleep */
};

#define RS_MAX_FRAMES (RS_MAX_KERNEL_FRAMES + RS_MAX_USER_FRAMES)
#define RS_MAX_RECORD                                                                    \
    (sizeof(struct rs_sample) + RS_MAX_FRAMES * sizeof(__u64) + sizeof(struct rs_copy) + \
     (__u64)RS_COPY_PAGES * RS_COPY_PAGE)
