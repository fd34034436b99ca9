/* Which CPUs there are. No state. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"

#define CPUS_MAX 8192

struct cpus {
    unsigned long bits[CPUS_MAX / 64];
};

static inline bool cpus_has(const struct cpus *cpus, unsigned cpu)
{
    return cpus->bits[cpu / 64] >> cpu % 64 & 1;
}

static inline void cpus_add(struct cpus *cpus, unsigned cpu)
{
    cpus->bits[cpu / 64] |= 1ul << cpu % 64;
}

/* Parses a list such as "0-3,8". Returns -ERANGE for a number from CPUS_MAX on, or -EINVAL. */
int cpus_parse(const char *list, struct cpus *cpus);
void cpus_put_list(const struct cpus *cpus, struct buffer *out);
int cpus_online(struct cpus *cpus);
/* One more than the highest number. */
unsigned cpus_limit(const struct cpus *cpus);
/* The same of all that could ever come online; 0 if that is not known. */
unsigned cpus_possible_limit(void);
unsigned cpus_count(const struct cpus *cpus);
/* Adds those that a thread may run on. */
void cpus_add_affinity(struct cpus *cpus, pid_t tid);
