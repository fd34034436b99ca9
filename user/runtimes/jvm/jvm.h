/* The flags of a running HotSpot JVM, however they were given. No state. */
#pragma once

#include "abi/runtimes/jvm/threads.h"
#include "os/clock.h"
#include "os/process_root.h"
#include "runtimes/jit/name_fetcher.h"
#include "runtimes/runtime.h"

#define JVM_BPF_OBJECT "jvm"
#define JVM_DEADLINE_NS (5 * NS_PER_SECOND)
/* After a cancel, for the JVM to finish what it was asked, so that no file of ours is left. */
#define JVM_PARTING_NS (700 * NS_PER_MS)

#define JVM_EXPORTS 10

/* The file's addresses of the variables that lead to HotSpot's descriptions of itself; or 0. */
struct jvm_facts {
    uint64_t exports[JVM_EXPORTS];
};

extern const struct runtime jvm_runtime;

/* The table's `detect`. */
bool jvm_detect(const struct file_scan *scan, struct runtime_finding *finding);

struct jvm_flags {
    bool preserve_frame_pointer;
    bool disable_attach;
    bool listens_from_start; /* so it needs no signal, and may have no handler */
    bool writes_perf_map;
    bool writes_map_at_exit;
};

/* Only reads memory. Returns -ENOTSUP unless it found them, which only a JVM can have. */
int jvm_read_flags(const struct process_handle *process, struct runtime_file file,
                   struct jvm_flags *flags);
