/*
 * The perf events of one recording, one for each CPU that its targets may run on. A target that
 * moves to another CPU gets one there too, at the next timers_follow; so does a CPU that comes
 * online. One thread at a time.
 */
#pragma once

#include "kernel/kernel.h"
#include "os/perf.h"

struct timers_options {
    unsigned slot;
    struct perf_sampling sampling;
    const struct cpus *cpus; /* where to start */
    int cgroup;              /* a descriptor, borrowed, or -1 */
};

struct timers;

/* They start disabled. */
int timers_create(struct kernel *kernel, const struct timers_options *options,
                  struct timers **result, struct error *error);
void timers_destroy(struct timers *timers);
void timers_enable(struct timers *timers, bool enabled);
void timers_follow(struct timers *timers);
/* Gives these CPUs a timer now, for targets that are there without having moved. */
void timers_extend(struct timers *timers, const struct cpus *cpus);
/* Adds those that have a timer. */
void timers_add_cpus(const struct timers *timers, struct cpus *cpus);
