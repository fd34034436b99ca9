/* The flags of a running HotSpot JVM, however they were given. No state. */
#pragma once

#include "runtimes/kind.h"

struct jvm_flags {
    bool preserve_frame_pointer;
    bool disable_attach;
    bool reduce_signal_usage;
};

/* Only reads memory. Returns -ENOTSUP unless it found them all, which only a JVM can have. */
int jvm_read_flags(const struct subject *subject, struct library library, struct jvm_flags *flags);
