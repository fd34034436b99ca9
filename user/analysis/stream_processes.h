/*
 * A stream's part that follows processes through forks, execs and moves between cgroups. Private to
 * the stream, which owns all the state. A failure sets `locations.failed`. One thread at a time.
 */
#pragma once

#include "analysis/stream.h"

/* The same number on another host, or after a reboot, is another process or thread. */
static inline uint64_t stream_key(const struct stream *stream, uint64_t id)
{
    return id ^ (uint64_t)stream->series.boot << 40;
}

/* Adds the process if it is new. NULL after a failure. */
struct stream_process *stream_process(struct stream *stream, uint64_t pid);

/* Whether no later record has named the process, as one of an overlapping file can have. */
bool stream_is_news(const struct stream *stream, struct stream_process *process);

void stream_describe_process(struct stream *stream, const struct trace_process *record);
void stream_fork_process(struct stream *stream, const struct trace_fork *record);
void stream_start_thread(struct stream *stream, const struct trace_fork *record);
void stream_end_thread(struct stream *stream, const struct trace_exit *record);
/* What a thread's process ran when the thread's entry was made. */
struct stream_program stream_program_of(const struct stream *stream,
                                        const struct stream_thread *thread);
void stream_exec_process(struct stream *stream, const struct trace_exec *record);
void stream_map_program(struct stream *stream, const struct trace_mapping *record);

/* The stay that a process was in at the start of `*time`. Cuts `*time` at the next move. */
uint32_t stream_stay_during(const struct stream *stream, uint32_t process, struct stretch *time);
