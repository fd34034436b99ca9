/* The perf events that drive sampling. Descriptors are the caller's. No state. */
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define PERF_MAX_FREQUENCY 100000 /* the kernel's timer goes no faster */
/* What ends a timer's notices of throttling, which go to the side band. */
#define PERF_NOTICE_TRAILER (PERF_SAMPLE_TID | PERF_SAMPLE_TIME)

enum perf_space {
    PERF_BOTH_SPACES,
    PERF_USER_SPACE,
    PERF_KERNEL_SPACE,
};

struct perf_kind {
    const char *name; /* with its modifier, if any */
    const char *alias;
    uint32_t type;
    uint64_t config;
    enum perf_space space;
};

struct perf_sampling {
    const struct perf_kind *kind;
    uint64_t frequency; /* samples a second, or 0 */
    uint64_t period;    /* else events a sample */
};

/* NULL, and an error that lists the known ones, if there is no such event. */
const struct perf_kind *perf_find_kind(const char *name, struct error *error);
/* Fills in an event and a rate that were not chosen. */
void perf_complete(struct perf_sampling *sampling);
bool perf_is_clock(const struct perf_kind *kind);
/* The clock with no modifier, whose samples add up to all of a thread's running time. */
bool perf_is_whole_clock(const struct perf_kind *kind);
/* The most samples a second that the kernel allows just now. */
uint64_t perf_highest_frequency(void);

/* The events (for the clock, nanoseconds) between samples, or 0 if the kernel adapts it. */
uint64_t perf_period(const struct perf_sampling *sampling);

/* Opens it disabled, for one CPU; `cgroup` is a descriptor or -1. Returns a descriptor. */
int perf_open_sampling(const struct perf_sampling *sampling, unsigned cpu, int cgroup);
int perf_open(struct perf_event_attr *attributes, unsigned cpu, int cgroup);
/* As perf sees it, which is a little before or after /sys does. */
bool perf_cpu_is_online(unsigned cpu);

/* Puts a failure of either into words. */
int perf_explain(int code, const char *event, struct error *error);
