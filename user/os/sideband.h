/*
 * The side band of one CPU: the kernel's notices of fork, exec, exit, thread names, executable
 * mappings and BPF programs, for every process; and of the throttling of timers that write to it.
 * One thread at a time.
 */
#pragma once

#include "os/procfs.h"

enum sideband_kind {
    SIDEBAND_FORK,
    SIDEBAND_EXIT,
    SIDEBAND_EXEC,
    SIDEBAND_NAME,
    SIDEBAND_MAPPING,
    SIDEBAND_KERNEL_SYMBOL, /* in `mapping`: its start, its end and, as the path, its name */
    SIDEBAND_THROTTLED,     /* a timer runs again; see `throttled` */
    SIDEBAND_LOST,          /* notices after `time` may be missing */
};

struct sideband_event {
    enum sideband_kind kind;
    bool is_writable; /* of a mapping */
    uint64_t time;
    pid_t pid; /* 0 outside our PID namespace */
    pid_t tid;
    pid_t parent;
    pid_t parent_tid;
    char name[16];
    union {
        struct procfs_mapping mapping;
        struct {
            uint64_t timer; /* its perf event's id */
            uint64_t duration;
            unsigned cpu;
            pid_t first_pid; /* what ran when the timer was stopped; `pid` runs now */
        } throttled;
    };
};

struct sideband;

size_t sideband_least_size(void);
/* The locked memory of one whose buffer has this size. */
size_t sideband_footprint(size_t size);

/*
 * `size` is a power of two. Returns -ENOBUFS if the limits on locked memory leave no room for it.
 */
int sideband_open(unsigned cpu, size_t size, struct sideband **result);
void sideband_close(struct sideband *sideband);
/* It becomes readable each time that a quarter of the buffer has been written. */
int sideband_fd(const struct sideband *sideband);

/*
 * The bell becomes readable at each mapping, fork and exit, which costs the process that made it an
 * interrupt. After a page of those it falls silent, until it is wound up again.
 */
int sideband_bell_fd(const struct sideband *sideband);
void sideband_wind_bell(struct sideband *sideband);

/* Calls `handle` for each notice written so far. The event lasts only for the call. */
void sideband_drain(struct sideband *sideband,
                    void (*handle)(void *context, const struct sideband_event *event),
                    void *context);
