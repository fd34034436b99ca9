/*
 * The records of a series of traces, through the user's filters, with threads and places resolved.
 * Samples, waits and snapshots' threads that the filter leaves out are not returned; every other
 * record is. Weights of different events cannot be added, so the samples are all of one event: the
 * summary's.
 *
 *     while ((status = stream_next(stream, &event, error)) == 1)
 *         if (event.record.type == TRACE_SAMPLE)
 *             depth = places_stack(&stream->places, event.record.sample.stack, locations);
 *
 * Memory follows the distinct threads and places. One thread at a time.
 */
#pragma once

#include "analysis/places.h"
#include "analysis/series.h"

/* The name of a thread, with the id 0, that stands for a process's async tasks while they wait. */
#define STREAM_TASKS_THREAD "[tasks]"
/* More of a record's labels are not split by. */
#define STREAM_MAX_LABELS 16

enum stream_waits {
    STREAM_ALL_WAITS,
    STREAM_THREADS_WAITS,
    STREAM_TASKS_WAITS,
};

struct profile_filter {
    uint64_t pid;                      /* 0 for any, and NULL for the next three */
    const char *thread;                /* a name or an id */
    const char *container;             /* a name, or the start of an id */
    const char *pod;                   /* NAME or NAMESPACE/NAME */
    const char *event;                 /* NULL for that of the first sample in the range */
    uint64_t from;                     /* nanoseconds from the start of the trace */
    uint64_t to;                       /* 0 for no end */
    const struct lines_options *lines; /* NULL for no source lines and inlined frames */
    enum series_skip skip;
    enum stream_waits waits;
    const char *const *labels; /* each `KEY=VALUE` or `KEY`; all must be there */
    size_t label_count;
    const char *split_by; /* a label's key, or "" for all: a thread has an entry for each value */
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

/* Text is held as offsets for places_text. A PID that is used again is another process. */
struct stream_process {
    uint64_t pid;
    size_t name;    /* the latest of its first thread; "" if unknown, as are the others */
    size_t command; /* of a process that existed before the recording, until its next exec */
    size_t cgroup;
    size_t home[HOME_COUNT];
    uint32_t boot; /* as in the catalog */
    size_t file;   /* how many had been read when it was last described */
    bool selected; /* by the filter */
};

struct stream_label {
    size_t key;
    size_t value;
};

/* A run of an array of labels. */
struct stream_labels {
    uint32_t first;
    uint32_t count;
};

/* A renamed thread is another entry; equal names have equal offsets. */
struct stream_thread {
    uint64_t pid;
    uint64_t tid;
    size_t name;
    uint32_t process;
    struct stream_labels labels; /* if the filter splits by them */
    bool selected;               /* by the filter */
};

/* Times as in the trace, cut to the filter's range. Equal if nothing is left. */
struct stream_span {
    uint64_t start;
    uint64_t end;
};

struct stream_event {
    struct trace_record record; /* valid until the next call */
    uint32_t thread;            /* of a sample, a wait, a thread or a snapshot's thread */
    struct stream_span running; /* these three are a wait's, and follow each other */
    struct stream_span blocked;
    struct stream_span runnable;
    uint64_t unsampled; /* of `running`: nanoseconds in which another event was sampled */
    bool with_waits;    /* of a sample: waits were being recorded, so it counts towards wall */
    bool as_running; /* of such a sample: only tasks' waits were, so it stands for running time too
                      */
    /* A task's span comes as a wait of its process's STREAM_TASKS_THREAD, with only `blocked`. */
    struct trace_task_span span; /* its task is 0 for the wait of a real thread */
    struct stream_span task_running;
};

/* From `start` on, the current file's samples are of this one of the summary's events. */
struct stream_phase {
    uint64_t start;
    uint32_t event;
};

struct stream {
    struct summary summary; /* of the whole trace so far; complete once stream_next returns 0 */
    struct places places;
    struct series series;
    ARRAY(struct stream_process) processes;
    ARRAY(struct stream_thread) threads;
    ARRAY(struct stream_label) labels;

    /* The rest is private. */
    struct profile_filter filter;
    uint64_t origin; /* of the range; a profile takes the summary away at the end */
    uint64_t wanted_tid;
    struct map thread_index;
    struct map current_threads;   /* by boot and tid */
    struct map current_processes; /* by boot and pid */
    struct map task_threads;      /* likewise */
    ARRAY(struct stream_phase) phases;
    uint32_t event; /* whose samples are returned, once `has_event` */
    bool has_event;
    bool live;
    bool ended;
};

/* What the filter points to is borrowed. */
int stream_open(struct trace_paths paths, const struct profile_filter *filter,
                struct stream **result, struct error *error);
/* The same for an open file or pipe, which it takes over. */
int stream_adopt(int fd, const struct profile_filter *filter, struct stream **result,
                 struct error *error);
/*
 * The same for a pipe that a recorder writes to. stream_next then returns
 * -EAGAIN, and no message, where it would wait for the next chunk.
 */
int stream_follow(int fd, const struct profile_filter *filter, struct stream **result,
                  struct error *error);
void stream_close(struct stream *stream);

/*
 * Returns 1 and an event, or 0 at the end, or an error, such as that the places ran out of memory.
 */
int stream_next(struct stream *stream, struct stream_event *event, struct error *error);

/* The index in `threads` that this thread has now, such as a waker. The filter may leave it out. */
uint32_t stream_thread(struct stream *stream, uint64_t pid, uint64_t tid);

/* Whether a time of the trace is in the filter's range. */
static inline bool stream_covers(const struct stream *stream, uint64_t time)
{
    return summary_covers(&stream->summary, time);
}

/* How much of a container's id is shown: 12 digits, as elsewhere, and never part of a character. */
static inline int container_short_length(const char *id)
{
    int length = (int)strnlen(id, 12);
    while ((id[length] & 0xc0) == 0x80)
        length++;
    return length;
}

/* What the range keeps of a span. */
struct stream_span stream_clip(const struct stream *stream, struct stream_span span);

static inline uint64_t stream_span_length(struct stream_span span)
{
    return span.end - span.start;
}
