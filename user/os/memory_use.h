/*
 * What this process really takes, with each byte counted once: its resident memory, its BPF maps
 * and perf buffers whether mapped or not, and its unnamed files. It reads only our own /proc
 * entries, in about a millisecond. One thread at a time for each struct.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Zero it before the first update. */
struct memory_use {
    size_t resident; /* without the pages of BPF maps and perf buffers */
    size_t bpf_maps;
    size_t perf_buffers;
    size_t unnamed_files; /* those of file_from_memory */
    size_t total;
    size_t shared; /* the part of `resident` that is shared memory, such as targets' task events */
    /*
     * The most that `total` has been. The kernel keeps the peak of resident memory; the other three
     * are seen only at updates. A resident peak from before the maps were made is thus overstated.
     */
    size_t peak;
    size_t resident_peak_seen; /* private */
};

/* The kernel's own count of resident bytes; 0 if it cannot be read. */
size_t memory_resident(int procfs);

/* `procfs` is a descriptor of /proc. On failure `use` is unchanged. */
int memory_use_update(struct memory_use *use, int procfs);

/*
 * From a struct that the whole process shares, so any thread may call it. It costs one read of a
 * short file, unless the resident size has moved or the last update is `max_age` ns old.
 */
struct memory_use memory_use_now(int procfs, uint64_t max_age);
