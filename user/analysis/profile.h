/*
 * A trace's samples, added up by thread and by path of functions. Its memory follows the distinct
 * stacks, not the samples. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/summary.h"
#include "base/map.h"

enum measure {
    MEASURE_CPU,     /* the samples' weights */
    MEASURE_OFF_CPU, /* nanoseconds blocked, or waiting for a CPU */
    MEASURE_WALL,    /* those, and each thread's exact running time shared out over its samples */
    MEASURE_COUNT,
};

struct profile_filter {
    uint64_t pid;       /* 0 for any */
    const char *thread; /* a name or an id; NULL for any */
    uint64_t from;      /* nanoseconds from the start of the trace */
    uint64_t to;        /* 0 for no end */
};

/* Text is held as offsets for profile_text. */
struct profile_function {
    size_t label;
    size_t module;
    enum trace_frame_kind kind;
};

/* A path from a root. Node 0 is the empty path, and a parent always comes before its children. */
struct profile_node {
    uint32_t parent;
    uint32_t function;
};

struct profile_thread {
    uint64_t pid;
    uint64_t tid;
    size_t name; /* a renamed thread is another entry; equal names have equal offsets */
};

struct profile_entry {
    uint32_t thread;
    uint32_t node;
    uint64_t samples;
    uint64_t value[MEASURE_COUNT];
};

struct profile {
    struct summary summary;
    struct buffer text;
    ARRAY(struct profile_function) functions;
    ARRAY(struct profile_node) nodes;
    ARRAY(struct profile_thread) threads;
    ARRAY(struct profile_entry) entries;
    uint64_t samples; /* those that passed the filter */
    uint64_t total[MEASURE_COUNT];
};

int profile_load(struct profile *profile, const char *path, const struct profile_filter *filter,
                 struct error *error);
void profile_deinit(struct profile *profile);

static inline const char *profile_text(const struct profile *profile, size_t offset)
{
    return (const char *)profile->text.data + offset;
}

/* "cpu", "off-cpu" or "wall". */
const char *measure_name(enum measure measure);

/* Why a measure might have a total of 0, in a sentence. */
const char *profile_explain_empty(const struct profile *profile, enum measure measure);
