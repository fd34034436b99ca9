/* Finds where a running HotSpot keeps things. No state. It may wait, and belongs on a worker. */
#pragma once

#include "abi/runtimes/jvm/layout.h"
#include "runtimes/jvm/tables.h"

/* Returns -EAGAIN if the JVM has not got far enough, and -ENOTSUP with a problem. */
int jvm_find_layout(const struct process_handle *process, const struct jvm_facts *facts,
                    uint64_t bias, struct rs_jvm *layout, struct error *problem);
