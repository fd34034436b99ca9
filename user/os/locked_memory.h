/*
 * The limit that `ulimit -l` shows. It rations perf buffers, and before Linux 5.11 BPF maps too.
 * Any thread.
 */
#pragma once

#include <stdint.h>

/* As far as it can go without privileges. Children that start later inherit it. */
void locked_memory_raise_limit(void);
/* In bytes, or UINT64_MAX if there is none. */
uint64_t locked_memory_limit(void);
