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

/* A tracepoint takes a program only once, so the slots that need it share the link. */
struct shared_links {
    uint32_t users;
    ARRAY(struct bpf_link *) links;
};

struct kernel {
    struct ringside_bpf *bpf;
    unsigned cpu_count;
    size_t ring_size;
    struct rs_cpu *cpus; /* shared with the programs */
    struct ring *rings;
    int rings_fd;
    const struct kernel_drainer *drainer;
    struct shared_links waits;
    struct shared_links moves;
};

int rings_init(struct kernel *kernel, const struct cpus *online);
void rings_deinit(struct kernel *kernel);

int shared_links_join(struct shared_links *shared, unsigned slot,
                      const struct bpf_program *const *programs, size_t count);
void shared_links_leave(struct shared_links *shared, unsigned slot);
