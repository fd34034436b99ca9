/* What the off-CPU source's BPF programs and the recorder exchange. */
#pragma once

#include "abi/slot.h"

#define RS_ACCOUNT_SIZE 1024 /* the kernel's memory for each thread whose waits are recorded */

/* The time for which a slot wants waits. The recorder sets `since` and `until`. */
struct rs_wait_window {
    __u64 since; /* 0 while no waits are wanted */
    __u64 until; /* 0 until the stop; then each thread gets one last record, which ends there */
    __u64 unaccounted; /* events of threads for which there was no room */
};

/* Each recording keeps its own account of a thread. */
struct rs_account_key {
    __u64 task;
    __u64 slot;
};

struct rs_thread_times {
    __u64 running;
    __u64 blocked;
    __u64 runnable;
};

/* How many of a thread's RS_RECORD_WAIT_STACKs the recorder keeps. */
#define RS_SENT_STACKS 4

/* The values of an RS_RECORD_WAIT_STACK, which is the stack of a wait that has only begun. */
struct rs_wait_stack {
    __u64 way; /* which of the thread's RS_SENT_STACKS it replaces */
};

/* The values of an RS_RECORD_WAIT. */
struct rs_wait {
    __u64 life; /* tells threads apart, whatever happens to their ids */
    /* They include this wait. Totals let the recorder make up for any record that it missed. */
    struct rs_thread_times totals;
    __u64 blocked;
    __u64 runnable;
    __u64 end;
    __u64 stack_time; /* of the RS_RECORD_WAIT_STACK; 0 for the stack from the rundown */
    __u32 count;
    __u32 waker_pid;
    __u32 waker_tid;
    __u8 by_interrupt;
    __u8 exited;
    __u8 last : 1;         /* the window has closed */
    __u8 under_tracer : 1; /* the thread read its own kernel stack, so our frames are on top */
    __u8 stack_way;        /* rs_wait_stack.way of that record */
};

/* How a CPU keeps its wait records to a rate. */
struct rs_pace {
    __u64 since;
    __u64 quantum; /* 0 while every wait is sent */
    __u32 records;
    __u32 stacks;
};

/* The source's part of an rs_cpu. */
struct rs_offcpu_cpu {
    __u64 interrupts;  /* handlers that are running */
    __u64 switched_to; /* the task that the last switch seen here brought in */
    __u64 switched_at; /* when it did; kept only while a slot that has a user wants waits */
    struct rs_pace pace;
    struct rs_wait wait; /* of the switch in hand, whose stack has no room for it */
};

/* The source's part of rs_shared. */
struct rs_offcpu_shared {
    __u32 open_slots; /* bit set of the slots whose windows are open */
    __u32 lone_slot;  /* in the basic tier, the only slot whose window can be open */
    struct rs_wait_window windows[RS_SLOTS];
};
