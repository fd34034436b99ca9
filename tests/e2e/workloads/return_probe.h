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

/* It affects this process only, and lasts as long as the calling thread. */
static inline void probe_return(const void *function)
{
    char path[4096];
    CHECK(realpath("/proc/self/exe", path));
    struct perf_event_attr probe = {
        .size = sizeof(probe),
        .config = 1, /* the bit "retprobe" */
        .uprobe_path = (unsigned long)path,
        .probe_offset = (const char *)function - __executable_start,
    };
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
    CHECK(type && fscanf(type, "%u", &probe.type) == 1);
    fclose(type);
    CHECK(syscall(SYS_perf_event_open, &probe, 0, -1, -1, 0) >= 0);
}
