/* What the files of this folder share. */
#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <unistd.h>

#include "abi/threads.h"
#include "base/array.h"
#include "kernel/kernel.h"
#include "ringside.skel.h"

struct ring {
    struct kernel *kernel;
    unsigned cpu;
    int fd;
    struct ring_buffer *reader; /* NULL for a CPU that was offline */
    uint64_t watermark;
    size_t drained; /* bytes, in this round */
};

struct kernel {
    struct ringside_bpf *bpf;
    unsigned cpu_count;
    size_t ring_size;
    struct rs_cpu *cpus; /* shared with the programs */
    struct ring *rings;
    int rings_fd;
    const struct kernel_drainer *drainer;
    ARRAY(struct bpf_link *) wait_links;
};

int rings_init(struct kernel *kernel, const struct cpus *online);
void rings_deinit(struct kernel *kernel);

/* Returns 0 once each CPU has been seen with no writer, or -ETIMEDOUT. */
int writers_await(const struct kernel *kernel, uint64_t timeout);
