/* What the timer source's BPF programs and the recorder exchange. */
#pragma once

#include "abi/slot.h"

/* The values of an RS_RECORD_SAMPLE. */
struct rs_sample {
    __u64 sequence; /* of this CPU and slot, from 1; a lost sample uses one up */
    __u64 weight;   /* how many of its event it stands for */
};

/* A timer's number says whose it is. */
#define RS_TIMERS (RS_SLOTS * RS_EVENTS)
#define RS_TIMER_NUMBER(slot, event) ((slot) * RS_EVENTS + (event))

/* The source's part of an rs_cpu. */
struct rs_timer_cpu {
    __u32 unarmed;          /* bit set of the slots that have no timer here */
    __u8 visited[RS_SLOTS]; /* for each such slot, whether a target has come here */
    __u32 ids[RS_TIMERS];   /* the low half of each timer's perf id; written by the recorder */
};
