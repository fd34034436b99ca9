/*
 * What pprof and OTLP both hold: a sample for each owner, stack and state, with every measure,
 * within the job's limits. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "export/owners.h"

/* A leaf that stands for a state, not for code. */
enum sample_state {
    STATE_NONE,
    STATE_RUNNABLE,
    STATE_NEVER_SAMPLED,
    STATE_TRUNCATED,
    STATE_COUNT,
};

struct sample_key {
    uint32_t owner; /* the thread, until the stream has been read */
    uint32_t path;
    uint16_t state;
    uint16_t column;  /* of its event, until the stream has been read; then 0 */
    uint32_t program; /* as in owner_clues, until the stream has been read; then 0 */
};

/* What a sample has of one measure. */
struct sample_value {
    uint64_t amount;
    uint64_t count; /* of the samples that were taken */
};

struct sample {
    struct sample_key key;
    struct sums
        sums; /* once the stream has been read, only `samples` is kept up, over all events */
    struct sample_value *values; /* from then on: one for each of the profile's measures */
};

struct samples {
    struct export_job *job;
    ARRAY(struct sample) all;
    struct owners owners;
    /* By column: the largest number that divides the weight of every sample that was taken. */
    uint64_t units[DECLARED_MAX_EVENTS + 1];

    /* The rest is private. */
    struct sample_value *values; /* of all samples */
    struct map index;
    struct sample discarded; /* stands in after a failure */
    bool failed;
};

/* Reads the job's stream to its end. The job is borrowed. */
int samples_collect(struct samples *samples, struct export_job *job, enum owner_keys keys);
void samples_deinit(struct samples *samples);

/* Joins the lightest under `[truncated]`: by group, unless that takes over half of the room. */
int samples_limit_count(struct samples *samples, size_t limit);
/* Puts each group's samples together, the heaviest group first, and like stacks side by side. */
int samples_sort_by_group(struct samples *samples);
/* Replaces the leaf's half of a stack with `[truncated]`. Returns false if none is left. */
bool samples_halve_stack(const struct samples *samples, struct sample *sample);

static inline uint32_t samples_group(const struct samples *samples, const struct sample *sample)
{
    return samples->owners.all.items[sample->key.owner].group;
}

/* The name of a state's frame. */
const char *samples_state_name(enum sample_state state);

struct samples_span {
    uint64_t utc; /* of its start; 0 if unknown */
    uint64_t duration;
};

struct samples_span samples_span(const struct profile *profile);
/* The weight of a sample of a sampled measure, or their mean. */
uint64_t samples_period(const struct measure *measure);

/* `measure` is one of the job's profile's. */
static inline struct sample_value samples_value(const struct samples *samples,
                                                const struct sample *sample,
                                                const struct measure *measure)
{
    return sample->values[measure - samples->job->profile.measures.items];
}

/* Neighbouring samples, to be written as one profile. */
struct samples_range {
    const struct sample *items;
    size_t count;
    struct samples_span span;
};

static inline struct samples_range samples_whole(const struct samples *samples)
{
    return (struct samples_range){samples->all.items, samples->all.count,
                                  samples_span(&samples->job->profile)};
}

/* How many from `first` on, and before `end`, are of its group. */
size_t samples_count_group(const struct samples *samples, const struct sample *first,
                           const struct sample *end);

/* A sample is left out if it has nothing of any measure; with `one_measure`, of that one. */
static inline bool samples_is_written(const struct samples *samples, const struct sample *sample)
{
    const struct export_job *job = samples->job;
    if (job->options.one_measure)
        return samples_value(samples, sample, job->measure).amount;
    for (size_t i = 0; i < job->profile.measures.count; i++)
        if (sample->values[i].amount || sample->values[i].count)
            return true;
    return false;
}
