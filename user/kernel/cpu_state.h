/*
 * Which CPUs can be sampled. The drain thread says so, as it opens and closes their side bands, and
 * the control thread's timers follow. A timer writes its notices of throttling to that side band.
 */
#pragma once

#include "kernel/kernel.h"

/* When the CPU last came or went; 0 if it has not. */
uint64_t kernel_cpu_plugged_at(const struct kernel *kernel, unsigned cpu);

bool kernel_has_ring(const struct kernel *kernel, unsigned cpu);
/* Gives a ring to each of these that has none. It keeps it while it is offline. */
int kernel_add_rings(struct kernel *kernel, const struct cpus *cpus);

/* The descriptor is borrowed until the next call for this CPU; -1 says that the CPU has gone. */
void kernel_set_sideband(struct kernel *kernel, unsigned cpu, int sideband);

/* A number that is new each time that the CPU comes online; 0 while it cannot be sampled. */
unsigned kernel_cpu_stay(const struct kernel *kernel, unsigned cpu);
/* Sends a perf event's notices to its CPU's side band. Returns -ENODEV if the CPU has gone. */
int kernel_adopt_perf_event(struct kernel *kernel, unsigned cpu, int timer);
