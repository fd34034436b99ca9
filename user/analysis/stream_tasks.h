/*
 * A stream's part that deals with async tasks and labels. Private to the stream. The stream owns
 * all the state. One thread at a time.
 */
#pragma once

#include "analysis/stream.h"

/* From stream.c. Gives an index in `threads`, which is 0 after a failure. */
uint32_t stream_add_thread(struct stream *stream, uint64_t pid, uint64_t tid,
                           struct trace_bytes name);
/* Whether its PID has not been used again since. */
bool stream_is_current(const struct stream *stream, const struct stream_thread *thread);
/* Gives the event this thread, in the stay of its time. Returns whether the filter keeps that. */
bool stream_select_entry(struct stream *stream, struct stream_event *event, uint32_t index);
bool stream_select_thread(struct stream *stream, struct stream_event *event, uint64_t pid,
                          uint64_t tid);

/* Whether the filter keeps these labels. If it splits by them, the event gets their thread. */
bool stream_select_labels(struct stream *stream, struct stream_event *event,
                          struct trace_bytes labels);
/* Whether a record about a task is for the caller. */
bool stream_take_task(struct stream *stream, struct stream_event *event);
