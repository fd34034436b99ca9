/*
 * The BPF programs and their maps. This folder is the only user of libbpf.
 *
 * Nothing is pinned: every object lives only as long as this process's descriptors. One thread
 * controls (create, slots, targets, timers, destroy), one drains, and one writes tables; counters
 * and kernel_target_slots may be read from any.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "abi/learned.h"
#include "abi/shared.h"
#include "base/error.h"
#include "os/cpus.h"

#define KERNEL_SCRATCH_SIZE ((size_t)224 << 10) /* a little more than one working space */

/* An event source's part of the BPF object, which is loaded only if it is asked for. */
struct kernel_part {
    const char *const *programs;                    /* ends with NULL */
    const char *map;                                /* one with an entry for each thread, or NULL */
    int (*configure)(struct rs_settings *settings); /* may be NULL */
};

struct kernel_options {
    bool listing_only; /* for a snapshot, which needs none of the options but `watched_threads` */
    uint32_t watched_threads; /* the room for kernel/switches.h, or 0 to do without */
    const struct cpus *online;
    unsigned cpu_count;        /* one more than the highest number that a CPU could have */
    unsigned private_cpus;     /* those below this number have working spaces of their own */
    size_t ring_size;          /* a power of two */
    uint32_t memos;            /* a power of two; see rs_memo */
    uint32_t copy_pages;       /* at most RS_COPY_PAGES */
    uint32_t paged_copy_pages; /* at most RS_PAGED_COPY_PAGES */
    uint32_t shared_scratches; /* working spaces for the other CPUs */
    uint32_t rows;
    uint32_t mappings;
    uint32_t learned_blocks;
    uint32_t processes;
    uint32_t thread_entries; /* in each part's map of threads; 0 if no part will use one */
    bool walks_runtimes;
    const struct kernel_part *const *parts;
    size_t part_count;
};

struct kernel;

/* Returns 0 if the programs have a chance of loading, else says what is missing. */
int kernel_check_privileges(struct error *error);
int kernel_check_btf(struct error *error);

size_t kernel_scratch_count(const struct kernel_options *options);
size_t kernel_ring_bytes(const struct kernel_options *options);
/* The kernel memory that these options will take. */
size_t kernel_bytes(const struct kernel_options *options);
int kernel_create(const struct kernel_options *options, struct kernel **result,
                  struct error *error);
/* Every slot must have been cleared. */
void kernel_destroy(struct kernel *kernel);
/* The same, and waits until the kernel has freed every program and map, which it does lazily. */
void kernel_unload(struct kernel *kernel);

int kernel_identify_cgroup(struct kernel *kernel, int folder, struct rs_cgroup *cgroup);
/*
 * What %pS prints for the address, or ""; valid until the next call. `context` is the kernel.
 * Any thread, one at a time.
 */
const char *kernel_describe_address(void *context, uint64_t address);

/* Only while the slot's gate is closed, which it stays. */
void kernel_configure_slot(struct kernel *kernel, unsigned slot, const struct rs_slot *settings);
/* The threads of `threads_named_at`, in rising order, and at most RS_SLOT_THREADS. */
void kernel_name_threads(struct kernel *kernel, unsigned slot, const pid_t *tids, size_t count);
/* Time that begins on any other CPU is left out of the slot's accounts. */
void kernel_choose_cpus(struct kernel *kernel, unsigned slot, const struct cpus *cpus);
/* Leaves it with no targets, and its counters at 0. */
void kernel_clear_slot(struct kernel *kernel, unsigned slot);
void kernel_set_gate(struct kernel *kernel, unsigned slot, bool open);
/* Returns 0 once no CPU can still write a record behind a closed gate, or -ETIMEDOUT. */
int kernel_await_writers(const struct kernel *kernel, uint64_t timeout);

/* With no `slots`, it only makes sure that there is room. */
int kernel_add_target(struct kernel *kernel, uint32_t slots, pid_t pid);
void kernel_remove_targets(struct kernel *kernel, unsigned slot);
/* The slots whose targets include this process by descent. */
uint32_t kernel_target_slots(const struct kernel *kernel, pid_t pid);

struct rs_counter kernel_counter(const struct kernel *kernel, unsigned slot, unsigned cpu);
/* Records of one type that found a ring full, since the last call. */
uint64_t kernel_take_dropped(struct kernel *kernel, unsigned slot, enum rs_record_type type);
/* Changes of cgroup that no record tells of. */
uint64_t kernel_lost_moves(const struct kernel *kernel);
/* Children of targets that could not be followed, for want of room. */
uint64_t kernel_untracked(const struct kernel *kernel);

/* Readable when a ring wants draining. */
int kernel_rings_fd(const struct kernel *kernel);

struct kernel_drainer {
    void *context;
    void (*record)(void *context, unsigned cpu, const void *data, size_t size);
    /* All of this CPU's records up to `watermark` have been given. */
    void (*drained)(void *context, unsigned cpu, uint64_t watermark);
};

void kernel_drain(struct kernel *kernel, const struct kernel_drainer *drainer);

int kernel_write_rows(struct kernel *kernel, uint32_t first, const struct rs_row *rows,
                      size_t count);
int kernel_write_mappings(struct kernel *kernel, uint32_t first, const struct rs_mapping *mappings,
                          size_t count);
/* A block that the map lacks comes out empty. */
void kernel_get_learned(struct kernel *kernel, uint64_t key, struct rs_learned *block);
void kernel_set_learned(struct kernel *kernel, uint64_t key, const struct rs_learned *block);
uint32_t kernel_learned_capacity(const struct kernel *kernel);
int kernel_set_table(struct kernel *kernel, pid_t pid, const struct rs_table *table);
void kernel_remove_table(struct kernel *kernel, pid_t pid);
/* BPF hands these on at a fork, and removes them at the process's exit. */
int kernel_set_runtimes(struct kernel *kernel, pid_t pid, const struct rs_runtimes *runtimes);
/* For a process that may have ended before they were set. Leaves those of another image alone. */
void kernel_remove_runtimes(struct kernel *kernel, pid_t pid, uint64_t image);
