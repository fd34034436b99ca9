/* The memory limit of our own cgroup, v1 or v2. No state. */
#pragma once

#include <stdint.h>

/* The tightest limit of that cgroup and those above it that we can see, or 0 if there is none. */
uint64_t memory_limit_find(int procfs);
