/* What the BPF programs say about the state of threads, in listings and in a watch. */
#pragma once

#include "abi/capture.h"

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

/* One thread of a listing, followed by its kernel frames and its rs_probed_returns. */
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
    struct rs_probes probes;
    char name[RS_NAME_SIZE];
};

/* With what follows it in a listing. */
static inline __u64 rs_thread_size(const struct rs_thread *thread)
{
    return sizeof(*thread) + thread->kernel_frames * sizeof(__u64) +
           thread->probes.return_count * sizeof(struct rs_probed_return);
}
