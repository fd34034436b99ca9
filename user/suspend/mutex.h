/* Recognises a thread that waits for a glibc pthread mutex, and reads who holds that. No state. */
#pragma once

#include <stdint.h>

#include "abi/threads.h"

struct mutex_sighting {
    uint64_t address; /* 0 if the thread waits for nothing that looks like a mutex */
    uint32_t owner;   /* a thread's id in the target's own PID namespace */
};

/* From its registers alone: the address of the mutex that the thread may be waiting for, or 0. */
uint64_t mutex_awaited(const struct rs_thread *thread);
/* Other futexes can look the same by chance, so the caller should also check the stack. */
void mutex_sight(const struct rs_thread *thread, struct mutex_sighting *sighting);
