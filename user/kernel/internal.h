/* What the files of this folder share. */
#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "abi/threads.h"
#include "base/array.h"
#include "kernel/kernel.h"
#include "kernel/object.h"
#include "kernel/programs.h"

struct cpu_state {
    pthread_mutex_t lock; /* keeps `sideband` open */
    int sideband;
    uint32_t arrivals;
    atomic_uint stay; /* new each time that the CPU comes; 0 while it cannot be sampled */
};

struct ring {
    struct kernel *kernel;
    unsigned cpu;
    int fd;
    struct ring_buffer *reader; /* NULL for a CPU that has never been online */
    uint64_t watermark;
    size_t drained; /* bytes, in this round */
    struct cpu_state cpu_state;
};

struct kernel {
    enum kernel_tier tier;
    struct object bpf;
    int names_link; /* only in the basic tier */
    unsigned cpu_count;
    size_t ring_size;
    struct rs_cpu *cpus; /* shared with the programs */
    struct ring *rings;
    int rings_fd;
    const struct kernel_drainer *drainer;
    struct kernel_links lifecycle; /* the kernel itself is its one user */
    struct kernel_links watch;     /* a snapshot is its one user */
};

/* Returns -EPROTO if the program says that it failed. */
int program_run(const struct bpf_program *program, const void *arguments, size_t size);
/*
 * Appends what a task iterator writes. `only` names a thread, a process or neither. A kernel that
 * cannot narrow an iterator lists all threads, so the program must leave out the others too.
 */
int program_iterate(const struct bpf_program *program, union bpf_iter_link_info only,
                    struct buffer *out);

/* The programs of kernel/switches.h. Ends with NULL. */
extern const char *const watch_programs[];

int names_init(struct kernel *kernel);

int rings_init(struct kernel *kernel, const struct cpus *online);
void rings_deinit(struct kernel *kernel);
