/*
 * The shown event's samples in the last few seconds of a live stream. Memory follows those seconds,
 * not the length of the stream. One thread at a time.
 */
#pragma once

#include "analysis/profile.h"

struct window_slice {
    uint64_t start; /* times of the trace */
    uint64_t end;
    size_t entries;
};

struct window {
    struct profile
        recent;    /* for reading: its entries and measure; it borrows the tables of `all` */
    uint64_t span; /* how much time that covers */

    /* The rest is private. */
    struct stream *stream;
    uint64_t length;
    struct profile all;
    struct profile_builder *builder;
    ARRAY(struct window_slice) slices;
    uint64_t slice_start;
};

/* `length` is in nanoseconds. The stream is borrowed. Errors are -ENOMEM. */
int window_init(struct window *window, struct stream *stream, uint64_t length);
void window_deinit(struct window *window);

/* `recent` may not be read between an add and the next advance. */
int window_add(struct window *window, const struct stream_event *event);
/* Brings `recent` up to `now`, a time of the trace. */
int window_advance(struct window *window, uint64_t now);
/* Forgets all samples. Offsets of text, and the numbers of functions, change. */
int window_clear(struct window *window, uint64_t now);
