/* The state that the BPF programs keep for each CPU and each process, and the recorder reads. */
#pragma once

#include "abi/record.h"
#include "abi/slot.h"
#include "abi/sources/offcpu.h"
#include "abi/sources/timer.h"

/* Counts the samples of one CPU and slot. */
struct rs_counter {
    __u64 taken;   /* also the last sequence number given out */
    __u64 dropped; /* found the ring full */
};

/* Whole cache lines, so that CPUs share none. */
struct rs_cpu {
    __u64 in_flight;       /* writers that have, or may soon have, a timestamp */
    __u64 woken_at;        /* when a missing table last woke the recorder */
    __u64 plugged_at;      /* when the CPU last came online or went offline */
    __u64 process_changes; /* the basic tier's programs that are changing the map of processes */
    __u32 absent_slots;    /* bit set of the slots that record only on other CPUs */
    struct rs_offcpu_cpu offcpu;
    struct rs_counter samples[RS_SLOTS];
    struct rs_timer_cpu timer;
} __attribute__((aligned(64)));

/* Programs on several CPUs change it at once, each field by one store. It is never rewritten. */
struct rs_process {
    __u32 slots; /* bit set of the slots whose target it is; only the recorder changes it */
    __u32 exited;
    __u64 code_pages;  /* executable pages at the last look */
    __u64 unmapped_at; /* when that number was last seen to fall */
    __u64 exec_id;     /* when it was last seen outside an exec */
    __u64 moved_at;    /* when it last changed cgroup */
};
