/*
 * The records of a series of traces, through the user's filters, with threads and locations
 * resolved. Samples, waits and snapshots' threads that the filter leaves out are not returned;
 * every other record is. Which events' samples are returned is up to the filter's measure, as
 * choice.h says. A wait whose stack is left out still comes, with only its running time.
 *
 *     while ((status = stream_next(stream, &event, error)) == 1)
 *         if (event.record.type == TRACE_SAMPLE)
 *             path = locations_path(&stream->locations, event.record.sample.stack);
 *
 * Memory follows the distinct threads and locations. One thread at a time.
 */
#pragma once

#include "analysis/choice.h"
#include "analysis/focus.h"
#include "analysis/locations.h"
#include "analysis/stretch.h"

/* The name of a thread, with the id 0, that stands for a process's async tasks while they wait. */
#define STREAM_TASKS_THREAD "[tasks]"
/* More of a record's labels are not split by. */
#define STREAM_MAX_LABELS 16

/* Times are as in the trace. */
struct stream_life {
    uint64_t start;       /* its fork, or else the start of the first file that has it */
    uint64_t end;         /* 0 if it was not seen to end */
    uint64_t known_until; /* in a profile of several files: the end of the last that has it */
    uint64_t parent_pid;  /* 0 if unknown */
    uint32_t parent;      /* if its fork was seen: its parent's first entry, plus one */
    uint32_t execs;
    bool was_forked; /* within the trace */
    bool is_target;  /* and not only a waker */
};

/* What a process ran between two execs. The texts are as in a stream_process. */
struct stream_program {
    size_t name;
    size_t command;
    size_t file;
};

/*
 * Text is held as offsets for locations_text. A PID that is used again is another process. A
 * process that moves has one more entry for each other cgroup: a *stay*, which differs from its
 * first entry in `cgroup`, `home` and `selected`.
 */
struct stream_process {
    uint64_t pid;
    size_t name;      /* the latest of its first thread; "" if unknown, as are the others */
    size_t command;   /* since its last exec; a forked process starts with its parent's */
    size_t arguments; /* the first `command` after that exec, before any title replaced it */
    size_t program;   /* the name of the file that it executes; in a profile, as in its threads */
    size_t cgroup;
    size_t hierarchy; /* of a v1 `cgroup`, as in the trace */
    size_t home[HOME_COUNT];
    uint32_t boot;  /* as in the catalog */
    uint32_t first; /* the index of the process's first entry, which is its first stay too */
    bool selected;  /* by the filter */
    struct stream_life life; /* only in a first entry */

    /* The rest is private, and only in a first entry. */
    uint32_t stay;          /* the present one */
    uint32_t last_move;     /* an index in `moves`, plus one */
    size_t file;            /* how many had been read when it was last described */
    bool has_own_name;      /* `name` is not only that of some other thread than the first */
    bool is_ending;         /* its first thread has ended */
    int64_t new_threads;    /* those that were seen to start, less those that were seen to end */
    uint64_t updated_at;    /* the time of the latest record that named or described it */
    uint64_t watched_until; /* the end of the last file that has it */
};

/* A process left one of its stays. */
struct stream_move {
    uint64_t time;
    uint32_t from;
    uint32_t earlier; /* the process's move before, as in `last_move` */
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

/* Nanoseconds of a thread's life that the range cut off, in the files that were read. */
struct stream_outside {
    uint64_t running;
    uint64_t all;
};

/* A renamed thread is another entry, as is one in another stay; equal names have equal offsets. */
struct stream_thread {
    uint64_t pid;
    uint64_t tid;
    size_t name;
    uint32_t process; /* its first entry */
    uint32_t stay;
    uint32_t execs;              /* of its process, when the entry was made */
    struct stream_labels labels; /* if the filter splits by them */
    bool selected;               /* by the filter */
    /* Of its samples that share out running time, but were left out for their stacks. */
    uint64_t weight_left_out;
    struct stream_outside outside;
};

/* Times as in the trace, cut to the filter's range. Equal if nothing is left. */
struct stream_span {
    uint64_t start;
    uint64_t end;
};

struct stream_event {
    struct trace_record record; /* valid until the next call */
    uint32_t thread;            /* of a sample, a wait, a thread or a snapshot's thread */
    struct stream_span running; /* a wait's `running`, `blocked` and `runnable`, in turn */
    struct stream_span blocked;
    struct stream_span runnable;
    uint64_t unsampled; /* of `running`: nanoseconds in which another event was sampled */
    uint32_t column;    /* of a sample's event */
    bool with_waits;    /* of a sample: it shares out its thread's running time */
    bool as_running; /* of such a sample: only tasks' waits were, so it stands for running time too
                      */
    /* A task's span comes as a wait of its process's STREAM_TASKS_THREAD, with only `blocked`. */
    struct trace_task_span span; /* its task is 0 for the wait of a real thread */
    struct stream_span task_running;
};

struct stream {
    struct summary summary; /* of the whole trace so far; complete once stream_next returns 0 */
    struct locations locations;
    struct series series;
    struct choice choice;
    ARRAY(struct stream_process) processes;
    ARRAY(struct stream_thread) threads;
    ARRAY(struct stream_label) labels;

    /* The rest is private. */
    struct profile_filter filter;
    struct focus focus;
    uint64_t origin; /* of the range; a profile takes the summary away at the end */
    struct map thread_index;
    struct map current_threads;   /* by boot and tid */
    struct map current_processes; /* by boot and pid */
    struct map task_threads;      /* by boot and pid */
    struct map stays;             /* by process, cgroup and container */
    struct map wanted_containers; /* for homes_is_wanted */
    struct map former_programs;   /* by process and its number of execs: an index, plus one */
    ARRAY(struct stream_program) programs;
    ARRAY(struct stream_move) moves;
    struct trace_record being_cut; /* a wait or a task's span, in which its process moved */
    struct stretch rest;           /* of `being_cut` */
    uint64_t stay_at; /* the time whose stay a thread is wanted in; 0 for the present */
    bool live;
    bool ended;
};

/* What the filter points to is borrowed. */
int stream_open(struct trace_paths paths, const struct profile_filter *filter,
                struct stream **result, struct error *error);
/* As stream_open, for an open file or pipe, which it takes over. */
int stream_adopt(int fd, const struct profile_filter *filter, struct stream **result,
                 struct error *error);
/*
 * As stream_adopt, for a pipe that a recorder writes to. stream_next then returns -EAGAIN,
 * and no message, where it would wait for the next chunk.
 */
int stream_follow(int fd, const struct profile_filter *filter, struct stream **result,
                  struct error *error);
void stream_close(struct stream *stream);

/*
 * Returns 1 and an event, or 0 at the end, or an error, such as that the locations ran out of
 * memory.
 */
int stream_next(struct stream *stream, struct stream_event *event, struct error *error);

/* The name of the event of the sample that was returned last. Valid until the next call. */
static inline const char *stream_sampled_event(const struct stream *stream)
{
    return stream->summary.declared.events.items[stream->summary.file.event].measure.event;
}

/* The index in `threads` that this thread has now, such as a waker. The filter may leave it out. */
uint32_t stream_thread(struct stream *stream, uint64_t pid, uint64_t tid);

/* A key that a thread's entries share if they differ only in their stay or their labels. */
uint64_t stream_thread_identity(const struct stream *stream, uint32_t index);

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
