/*
 * The perf events of one recording: each of its events, on each CPU that its targets may run on. A
 * CPU that a target moves to gets them too, at the next timers_follow; so does one that comes
 * online. One thread at a time.
 */
#pragma once

#include "kernel/kernel.h"
#include "sources/timer/settings.h"

struct timers_options {
    unsigned slot;
    unsigned cpu_count;
    struct timer_settings settings;
    int cgroup;          /* a descriptor, borrowed, or -1 */
    struct cpus allowed; /* no other CPU ever gets a timer */
};

struct timers;

/* Opens them on these CPUs, disabled. Other timers of the slot are not affected. */
int timers_create(struct kernel *kernel, const struct timers_options *options,
                  const struct cpus *cpus, struct timers **result, struct error *error);
void timers_destroy(struct timers *timers);

/* Whether some CPU that is online has no timers, so that BPF must watch where targets go. */
bool timers_spare_a_cpu(const struct timers *timers);
/* Tells BPF which CPUs those are, in place of any other timers of the slot. */
void timers_take_over(struct timers *timers);

void timers_enable(struct timers *timers, bool enabled);
void timers_follow(struct timers *timers);
/* Gives these CPUs timers now, for targets that are there without having moved. */
void timers_extend(struct timers *timers, const struct cpus *cpus);
/* Adds the CPUs that have timers, and those that are not allowed any, where targets may be unseen.
 */
void timers_add_cpus(const struct timers *timers, struct cpus *cpus);

/* The slot that has this perf event on this CPU, or -1. Any thread. */
int timers_find_slot(const struct kernel *kernel, unsigned cpu, uint64_t id);
