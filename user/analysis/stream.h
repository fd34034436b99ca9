/*
 * A trace's records in file order, through the user's filters, with threads and places resolved.
 * Samples and waits that the filter leaves out are not returned; every other record is.
 *
 *     while ((status = stream_next(stream, &event, error)) == 1)
 *         if (event.record.type == TRACE_SAMPLE)
 *             depth = places_stack(&stream->places, event.record.sample.stack, locations);
 *
 * Memory follows the distinct threads and places. One thread at a time.
 */
#pragma once

#include "analysis/places.h"
#include "analysis/summary.h"

/* What may be left unread of a closed trace, by its index, when a filter has a range of time. */
enum stream_skip {
    STREAM_SKIP_NOTHING,
    STREAM_SKIP_BEFORE,  /* processes may then lack their names and cgroups, and wakers their names
                          */
    STREAM_SKIP_OUTSIDE, /* waits may then be missing too, since each is written when it ends */
};

struct profile_filter {
    uint64_t pid;                      /* 0 for any */
    const char *thread;                /* a name or an id; NULL for any */
    uint64_t from;                     /* nanoseconds from the start of the trace */
    uint64_t to;                       /* 0 for no end */
    const struct lines_options *lines; /* NULL for no source lines and inlined frames */
    enum stream_skip skip;
};

/* Text is held as offsets for places_text. A PID that is used again is another process. */
struct stream_process {
    uint64_t pid;
    size_t name;    /* the latest of its first thread; "" if unknown, as are the others */
    size_t command; /* of a process that existed before the recording, until its next exec */
    size_t cgroup;
};

/* A renamed thread is another entry; equal names have equal offsets. */
struct stream_thread {
    uint64_t pid;
    uint64_t tid;
    size_t name;
    uint32_t process;
    bool selected; /* by the filter */
};

/* Times as in the trace, cut to the filter's range. Equal if nothing is left. */
struct stream_span {
    uint64_t start;
    uint64_t end;
};

struct stream_event {
    struct trace_record record; /* valid until the next call */
    uint32_t thread;            /* of a sample, a wait or a thread record */
    struct stream_span running; /* these three are a wait's, and follow each other */
    struct stream_span blocked;
    struct stream_span runnable;
};

struct stream {
    struct summary summary; /* of the whole trace so far; complete once stream_next returns 0 */
    struct places places;
    ARRAY(struct stream_process) processes;
    ARRAY(struct stream_thread) threads;

    /* The rest is private. */
    struct trace_reader *reader;
    struct profile_filter filter;
    uint64_t wanted_tid;
    struct map thread_index;
    struct map current_threads;   /* by tid */
    struct map current_processes; /* by pid */
    struct trace_outline outline; /* if the summary is partial */
    bool live;
    bool ended;
};

/* `path` may be "-". What the filter points to is borrowed. */
int stream_open(const char *path, const struct profile_filter *filter, struct stream **result,
                struct error *error);
/*
 * The same for a pipe that a recorder writes to, which it takes over. stream_next then returns
 * -EAGAIN, and no message, where it would wait for the next chunk.
 */
int stream_follow(int fd, const struct profile_filter *filter, struct stream **result,
                  struct error *error);
void stream_close(struct stream *stream);

/* Returns 1 and an event, or 0 at the end, or an error, such as that the places ran out of memory.
 */
int stream_next(struct stream *stream, struct stream_event *event, struct error *error);

/* The index in `threads` that this thread has now, such as a waker. The filter may leave it out. */
uint32_t stream_thread(struct stream *stream, uint64_t pid, uint64_t tid);

/* Whether a time of the trace is in the filter's range. */
bool stream_covers(const struct stream *stream, uint64_t time);

static inline uint64_t stream_span_length(struct stream_span span)
{
    return span.end - span.start;
}
