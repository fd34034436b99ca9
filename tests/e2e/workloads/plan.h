/* Which operations are to fail. It is a mapped file, which the test changes; see faults.py. */
#pragma once

#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>

#include "workload.h"

enum operation {
    ALLOCATE = 1,
    WRITE,
    WRITE_SHORT,
    SYNC,
    CLOSE,
    OPEN_HANGS,
    READ_HANGS,
};

struct plan {
    atomic_long operation;
    atomic_long first; /* counted from 1; 0 for none */
    atomic_long lasts; /* all later ones fail too */
    atomic_long round; /* changes with each new plan */
    atomic_long seen;
    atomic_long failed;
};

static inline struct plan *plan_open(const char *path)
{
    CHECK(path);
    int fd = open(path, O_RDWR);
    struct plan *plan = mmap(NULL, sizeof(*plan), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(plan != MAP_FAILED && close(fd) == 0);
    return plan;
}

static inline bool plan_fails(struct plan *plan, enum operation operation, bool counts)
{
    if (plan->operation != operation)
        return false;
    bool fails = (counts && ++plan->seen == plan->first) || (plan->lasts && plan->failed);
    plan->failed += fails;
    return fails;
}
