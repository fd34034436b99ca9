/* What the BPF programs say about threads that are not running: their waits, and their state. */
#pragma once

#include "abi/capture.h"

/* One for each slot. The recorder sets the times. */
struct rs_wait_window {
    __u64 since;   /* 0 while no waits are wanted */
    __u64 until;   /* 0 until the stop; then each thread gets one last record, which ends there */
    __u64 dropped; /* records that found a ring full */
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

/* How many of a thread's RS_RECORD_WAIT_STACKs the recorder keeps. `sequence` says which is which.
 */
#define RS_SENT_STACKS 4

/* Follows the frames of an RS_RECORD_WAIT. */
struct rs_wait {
    __u64 life; /* tells threads apart, whatever happens to their ids */
    /* With this wait. Being totals, they let the recorder make up for any record that it missed. */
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
    __u8 stack_way;        /* which of the thread's sent stacks that is */
};

enum rs_thread_state {
    RS_THREAD_RUNNING, /* or ready to */
    RS_THREAD_SLEEPING,
    RS_THREAD_UNINTERRUPTIBLE,
    RS_THREAD_STOPPED,
    RS_THREAD_TRACED,
    RS_THREAD_ZOMBIE,
};

enum rs_switch {
    RS_SWITCH_IN = 1,
    RS_SWITCH_OUT,
};

#define RS_CHOSEN_THREADS 64

/* What a listing is to hold. */
struct rs_listing {
    __u8 with_frames;
    __u8 first_waits_only;           /* targets that have not run since the wait window opened */
    __u8 slot;                       /* whose window that is */
    __u32 chosen[RS_CHOSEN_THREADS]; /* if the first is not 0, only the threads with these ids */
};

/* One thread of a listing, followed by its kernel frames. */
struct rs_thread {
    __u32 pid;
    __u32 tid;
    __u32 own_tid; /* as the thread itself knows it, in its own PID namespace */
    __u32 thread_count;
    __u8 state;
    __u8 still; /* it was on no CPU while this was read */
    __u8 stop;  /* RS_STOP_NONE if its user stack can be unwound */
    __u8 kernel_frames;
    __s32 system_call;    /* negative outside one */
    __u64 first_argument; /* of that call, whose result may have taken its register */
    __u64 switches;
    __u64 image;
    __u64 code_pages; /* of its process; 0 once it has let go of its memory */
    __u64 stack_top;
    __u64 thread_pointer;
    struct rs_registers registers;
    char name[RS_NAME_SIZE];
};
