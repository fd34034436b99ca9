/*
 * The long stretches for which a thread stayed inside one call, running or waiting, with their
 * exact edges however coarse a timeline's buckets are. The page finds stalls among them.
 *
 * Samples a;b;c, a;b;d and a;e in a row are a run of a;b that is two samples long, inside a run of
 * a. Of calls that begin and end together, only the innermost has a run. One thread at a time.
 */
#pragma once

#include "analysis/profile.h"

#define RUNS_BATCH_SIZE 64

struct run {
    uint32_t thread; /* as the stream numbers them */
    uint32_t node;   /* of the profile; 0 for a gap in the samples, where waits are not recorded */
    struct stream_span when;
    uint64_t seen;    /* how much of it samples and waits stand for; all of a gap */
    uint64_t dropped; /* the length of shorter runs of the thread and node that had no room */
};

/* A sample or a wait that is not added yet. */
struct runs_step {
    uint32_t thread;
    uint32_t node;
    struct stream_span when;
    bool is_sample;
    bool has_waits; /* they were being recorded */
};

/* Set `max_runs`, and zero the rest. The calls that have the most runs lose their shortest. */
struct runs {
    size_t max_runs;
    ARRAY(struct run) all;
    bool failed;

    /* The rest is private. */
    ARRAY(struct runs_thread) threads;
    ARRAY(struct runs_ladder) ladders;
    ARRAY(uint32_t) ladder_of_node; /* an index in `ladders`, plus one */
    struct runs_step batch[RUNS_BATCH_SIZE];
    size_t batch_size;
    uint64_t shortest; /* grows if even one run of each call would be too many */
};

void runs_deinit(struct runs *runs);
size_t runs_bytes(const struct runs *runs);

/* Call for each event, after the profile's builder has had it. */
void runs_add(struct runs *runs, const struct stream *stream, struct profile_builder *builder,
              const struct profile *profile, const struct stream_event *event);
/* Ends the runs that are still open. */
void runs_finish(struct runs *runs, const struct profile *profile);
