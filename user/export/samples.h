/*
 * What pprof and OTLP both hold: a sample for each thread, stack and state, with every measure and
 * its labels, within the job's limits. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "export/export.h"

/* A leaf that stands for a state, not for code. */
enum sample_state {
    STATE_NONE,
    STATE_RUNNABLE,
    STATE_NEVER_SAMPLED,
    STATE_TRUNCATED,
    STATE_COUNT,
};

/* Whose sample it is. Past the limit on samples, the rest are joined and keep fewer labels. */
enum sample_owner {
    OWNER_THREAD,
    OWNER_CONTAINER,
    OWNER_NONE,
};

struct sample_key {
    uint32_t thread;
    uint32_t path;
    uint32_t state;
    uint32_t owner;
};

struct sample {
    struct sample_key key;
    uint64_t count;
    uint64_t value[MEASURE_COUNT];
    uint64_t wall_weight;
};

struct samples {
    ARRAY(struct sample) all;

    /* The rest is private. */
    struct map index;
    struct sample discarded; /* stands in after a failure */
    bool failed;
};

/* Reads the job's stream to its end. */
int samples_collect(struct samples *samples, struct export_job *job);
void samples_deinit(struct samples *samples);

/* The name of a state's frame. */
const char *samples_state_name(enum sample_state state);

#define SAMPLES_MAX_LABELS (5 + HOME_COUNT + STREAM_MAX_LABELS)

struct sample_label {
    const char *pprof_key;
    const char *otlp_key;
    const char *text; /* the profile's; NULL for a number */
    uint64_t number;
};

/* Fills `labels`, which has room for SAMPLES_MAX_LABELS, with those known. Returns how many. */
size_t samples_labels(const struct profile *profile, struct sample_key key,
                      struct sample_label *labels);

struct samples_span {
    uint64_t utc; /* of its start; 0 if unknown */
    uint64_t duration;
    uint64_t period; /* the weight of a sample, or their mean */
};

struct samples_span samples_span(const struct profile *profile);
