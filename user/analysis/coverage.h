/*
 * Which processes one trace was watching, when, and with which settings. That is not the same as
 * where it has samples: of a process that was watched and got none, another trace's samples would
 * still be too many. Times are on the catalog's clock. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/catalog.h"
#include "analysis/stretch.h"
#include "base/map.h"

struct coverage_event {
    bool is_sampled;
    uint64_t name; /* a hash; 0 if damage has made it unknown */
    double rate;   /* of samples that were not lost; only for comparing */
};

/* A time without a pause, damage or a change of settings. */
struct coverage_phase {
    struct stretch time;
    uint32_t target;                                /* counts the changes of target before it */
    struct coverage_event events[TRACE_MAX_EVENTS]; /* by their numbers in samples */
    bool off_cpu;
    bool async;
};

enum coverage_cause {
    COVERAGE_FOUND, /* the process was there already */
    COVERAGE_FORK,
    COVERAGE_MOVE, /* to another cgroup */
};

/* A time in which a PID was one process in one cgroup. It holds for the phases of its target. */
struct coverage_stay {
    struct stretch time;
    uint32_t target;
    enum coverage_cause cause;
    uint64_t last_proof; /* that it was watched, as a time; 0 if it may have left the target */
    bool only_waits;     /* are the proof, and a thread's wait can go on after it left the target */
    uint64_t cgroup;     /* a hash, or 0 */
    uint32_t earlier;    /* the index, plus one, of the PID's stay before this one */
};

struct coverage {
    ARRAY(struct coverage_phase) phases;
    ARRAY(struct coverage_stay) stays;
    struct map latest; /* by PID: the index of a stay, plus one */
    bool is_whole;     /* closed and undamaged, so that no wait is missing */
};

/*
 * Reads the file with the reader. Of a file with a fault it has what could be read, and reporting
 * the fault is left to whoever reads the file for its records. Fails only with -ENOMEM.
 */
int coverage_load(struct coverage *coverage, const struct catalog_file *file,
                  struct trace_reader *reader);
void coverage_deinit(struct coverage *coverage);

static inline struct coverage_stay *coverage_stay(const struct coverage *coverage, uint64_t number)
{
    return number ? &coverage->stays.items[number - 1] : NULL;
}

/* From the latest to the earliest. */
#define coverage_for_each_stay(stay, coverage, pid)                      \
    for (const struct coverage_stay *(stay) =                            \
             coverage_stay(coverage, map_get(&(coverage)->latest, pid)); \
         (stay); (stay) = coverage_stay(coverage, (stay)->earlier))
