/* The flags of a running HotSpot JVM, however they were given. No state. */
#pragma once

#include "abi/runtimes/jvm/threads.h"
#include "os/clock.h"
#include "runtimes/kind.h"

#define JVM_DEADLINE_NS (5 * NS_PER_SECOND)
/* After a cancel, for the JVM to finish what it was asked, so that no file of ours is left. */
#define JVM_PARTING_NS (700 * NS_PER_MS)

struct jvm_flags {
    bool preserve_frame_pointer;
    bool disable_attach;
    bool listens_from_start; /* so it needs no signal, and may have no handler */
    bool writes_perf_map;
    bool writes_map_at_exit;
};

/* Only reads memory. Returns -ENOTSUP unless it found them, which only a JVM can have. */
int jvm_read_flags(const struct subject *subject, struct library library, struct jvm_flags *flags);
