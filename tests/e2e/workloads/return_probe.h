/* Puts a return probe on a function of this program, as a tracing tool would. */
#pragma once

#include <linux/perf_event.h>
#include <sys/syscall.h>

#include "workload.h"

extern const char __executable_start[], etext[];

/* In a function with such a probe, the kernel has replaced the return address. */
#define IS_PROBED()                                                    \
    ((const char *)__builtin_return_address(0) < __executable_start || \
     (const char *)__builtin_return_address(0) > etext)

/* Returns whether it could. It affects this process only, and lasts as long as this thread. */
static inline int place_probe(const void *code, int is_for_return)
{
    char path[4096];
    CHECK(realpath("/proc/self/exe", path));
    struct perf_event_attr probe = {
        .size = sizeof(probe),
        .config = is_for_return, /* the bit "retprobe" */
        .uprobe_path = (unsigned long)path,
        .probe_offset = (const char *)code - __executable_start,
    };
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
    CHECK(type && fscanf(type, "%u", &probe.type) == 1);
    fclose(type);
    return syscall(SYS_perf_event_open, &probe, 0, -1, -1, 0) >= 0;
}

static inline void probe_return(const void *function)
{
    CHECK(place_probe(function, 1));
}
