/*
 * Reads a process's generated code, by workers, and keeps the last few pages. A page serves the
 * samples that were taken before it was read, and any later one once the code is gone. Zeroed is
 * empty. The dispatch thread's.
 */
#pragma once

#include "base/map.h"
#include "runtimes/target.h"

/* A wait for a worker, in decoded instructions. */
#define CODE_FETCH_EFFORT 512

struct code_pages {
    struct map by_start;
    uint64_t uses;
    uint64_t swept_in;
};

void code_pages_deinit(struct code_pages *pages);
/* Drops the pages that were not used since the last sweep, and returns the bytes of the rest. */
size_t code_pages_sweep(struct code_pages *pages);

struct code_request {
    struct workers *workers;
    struct runtime_target *target; /* opened */
    uint64_t time;                 /* of the sample */
    uint32_t *effort;              /* which reading spends; nothing is read once it is 0 */
    uint64_t mapped_at;            /* what was there before is other code */
};

/* May wait for a worker, until its deadline. Returns whether all of `size` could be read. */
bool code_pages_read(struct code_pages *pages, const struct code_request *request, uint64_t address,
                     void *bytes, size_t size);
