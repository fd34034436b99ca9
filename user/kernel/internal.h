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

/* A tracepoint takes a program only once, so the slots that need it share the link. */
struct shared_links {
    uint32_t users;
    ARRAY(struct bpf_link *) links;
};

struct kernel {
    enum kernel_tier tier;
    struct object bpf;
    struct bpf_object *jvm; /* NULL until a JVM's threads are first listed */
    int names_link;         /* only in the basic tier */
    unsigned cpu_count;
    size_t ring_size;
    struct rs_cpu *cpus; /* shared with the programs */
    struct ring *rings;
    int rings_fd;
    const struct kernel_drainer *drainer;
    struct shared_links lifecycle; /* the kernel itself is its one user */
    struct shared_links waits;
    struct shared_links moves;
    struct shared_links watch; /* a snapshot is its one user */
};

/* Returns -EPROTO if the program says that it failed. */
int program_run(const struct bpf_program *program, uint64_t argument);

int names_init(struct kernel *kernel);

int rings_init(struct kernel *kernel, const struct cpus *online);
void rings_deinit(struct kernel *kernel);

/* Sends a timer's notices to its CPU's side band. */
int cpu_state_adopt_timer(struct kernel *kernel, unsigned cpu, int timer);

int shared_links_join(struct shared_links *shared, unsigned slot,
                      const struct bpf_program *const *programs, size_t count);
void shared_links_leave(struct shared_links *shared, unsigned slot);
