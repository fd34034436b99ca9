/* What the user wants to see of a trace. All that a filter points to is borrowed. No state. */
#pragma once

#include "analysis/frames.h"
#include "analysis/series.h"
#include "os/pid_list.h"

enum stream_waits {
    STREAM_ALL_WAITS,
    STREAM_THREADS_WAITS,
    STREAM_TASKS_WAITS,
};

/* Where a process runs. */
enum stream_home {
    HOME_CONTAINER, /* its id */
    HOME_CONTAINER_NAME,
    HOME_POD,
    HOME_NAMESPACE,
    HOME_NODE,
    HOME_COUNT,
};

struct filter_names {
    ARRAY(const char *) names;
};

/* Zeroed keeps all. Any value of one kind will do, and each kind that has values must match. */
struct profile_filter {
    struct pid_list pids;
    struct filter_names threads;    /* names, ids or patterns */
    struct filter_names containers; /* names, or the starts of ids */
    struct filter_names pods;       /* each NAME or NAMESPACE/NAME */
    struct filter_names labels;     /* each `KEY` or `KEY=VALUE`; each key is a kind */
    struct filter_names focus;      /* patterns, as focus.h takes them; one must match a frame */
    struct filter_names ignore;     /* none of these may */
    enum frames_shown frames;
    bool has_frames;     /* the user chose them */
    const char *measure; /* the name of one, or of its event; NULL for the default */
    bool all_measures;   /* also keeps the samples that only the other measures need */
    bool all_events;     /* with that: and of any other event, which may yet become a companion */
    const char *event;   /* NULL for the default one at the first sample in the range */
    struct wanted_range range;
    const struct lines_options *lines; /* NULL for no source lines and inlined frames */
    /* Labels the recorded frames that were inlined `_[i]`, and so parts them from the rest. */
    bool marks_inlined;
    bool counts_outside; /* fills in each thread's `outside` */
    enum series_skip skip;
    enum stream_waits waits;
    const char *split_by; /* a label's key, or "" for all: a thread has an entry for each value */
};

static inline bool filter_names_threads(const struct profile_filter *filter)
{
    return filter->threads.names.count;
}

static inline bool filter_names_homes(const struct profile_filter *filter)
{
    return filter->containers.names.count || filter->pods.names.count;
}

static inline bool filter_names_stacks(const struct profile_filter *filter)
{
    return filter->focus.names.count || filter->ignore.names.count;
}

/* Whether it can keep some of a process's time and not the rest, apart from the range. */
static inline bool filter_splits_processes(const struct profile_filter *filter)
{
    return filter_names_threads(filter) || filter_names_stacks(filter) ||
           filter->labels.names.count;
}

/* Appends the options that narrow the trace, as they would be typed, apart from the range. */
void filter_describe(const struct profile_filter *filter, struct buffer *out);

bool filter_keeps_process(const struct profile_filter *filter, uint64_t pid);
bool filter_keeps_thread(const struct profile_filter *filter, uint64_t pid, uint64_t tid,
                         const char *name);
bool filter_keeps_home(const struct profile_filter *filter, const char *const home[HOME_COUNT]);
bool filter_keeps_labels(const struct profile_filter *filter, struct trace_bytes labels);
