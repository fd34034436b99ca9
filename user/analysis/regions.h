/*
 * Groups generated code that has no names by the mapping that it is in, so that each address is not
 * a function of its own. A group is known by where its first region starts.
 *
 * Some programs map a region for each piece of work, as PostgreSQL does for each query in each
 * backend. So a region joins the group of one that has its size, unless one process had mapped both
 * before a frame was seen in either. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "trace/definitions.h"

#define REGIONS_MAX_GROUPS 16
/* The one group for all other code: there were too many, or its mapping is not known. */
#define REGIONS_OTHER UINT64_MAX

/* Its addresses are as frames have them. */
struct region {
    uint64_t module; /* a hash of the path */
    uint64_t pid;
    uint64_t start;
    uint64_t size;
    uint64_t noted_at; /* a count of mappings */
    uint32_t group;    /* an index, plus one; 0 if it has none yet */
};

struct regions {
    ARRAY(struct region) recent; /* the latest mappings, as a ring */
    uint64_t noted;
    /* The first region of each group. Its `noted_at` is the count when the group was made. */
    struct region groups[REGIONS_MAX_GROUPS];
    uint32_t group_count;
};

void regions_deinit(struct regions *regions);

/* Takes any mapping, in the trace's order. */
int regions_note(struct regions *regions, const struct trace_definitions *definitions,
                 const struct trace_mapping *mapping);

/* Whether it is in generated code, with no name and no known function. */
bool regions_has_frame(const struct trace_definitions *definitions,
                       const struct trace_frame *frame);
/* The start by which such a frame's group is known, or REGIONS_OTHER. */
uint64_t regions_find(struct regions *regions, const struct trace_definitions *definitions,
                      const struct trace_frame *frame);
