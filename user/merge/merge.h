/*
 * Puts the records of many sources in timestamp order, while they are still being produced.
 *
 * A producer pushes records and then publishes a watermark: its promise that nothing older will
 * follow. The consumer gets every record at or before the lowest watermark. A source's records are
 * kept as sorted runs, and a heap holds the runs, so a source need only be nearly sorted.
 *
 *     producer: merge_push(source, 10, ...); merge_push(source, 30, ...);
 *               merge_publish(source, 20);
 *     consumer: merge_collect(merge, false);
 *               while (merge_next(merge, &record)) ...   gives 10, and holds 30 back
 *
 * Threads: one producer at a time for each source, and one consumer. Sources are all made by
 * merge_create. Neither side ever waits for the other's work.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/budget.h"

/*
 * The watermark of a source that holds nothing back. To leave it: publish 0, then read the clock.
 */
#define MERGE_IDLE UINT64_MAX

struct merge_options {
    size_t sources;
    struct budget *budget;
    size_t guaranteed; /* bytes that each source may queue, whatever the budget says */
    size_t cap;        /* bytes that no source may exceed */
};

struct merge_record {
    uint64_t time; /* never less than the previous record's */
    uint64_t late; /* how much earlier its true time is, if it broke its source's promise */
    uint32_t source;
    uint32_t size;
    void *data; /* 8-byte aligned; valid until the next merge_next */
};

struct merge;
struct merge_source;

int merge_create(const struct merge_options *options, struct merge **result);
void merge_destroy(struct merge *merge);
struct merge_source *merge_source(struct merge *merge, size_t index);

bool merge_has_room(struct merge_source *source, size_t size);
size_t merge_queued(struct merge_source *source);
/* Space for the caller to fill before its next call on this source; NULL if there is no room. */
void *merge_push(struct merge_source *source, uint64_t time, size_t size);
/* The same for a record that must not be dropped; NULL only if the system has no memory. */
void *merge_push_always(struct merge_source *source, uint64_t time, size_t size);
/* The same for one that cannot be done without: it waits for memory, and is never NULL. */
void *merge_push_surely(struct merge_source *source, uint64_t time, size_t size);
void merge_publish(struct merge_source *source, uint64_t watermark);
/* Whether every record that was pushed has been taken, so that waking is of no use. Any thread. */
bool merge_is_empty(struct merge *merge);
/* Wakes the consumer. Separate from publishing, so that a round over many sources wakes it once. */
void merge_wake(struct merge *merge);

/* Takes in what has been published. With `wait`, it first sleeps until a merge_wake. */
void merge_collect(struct merge *merge, bool wait);
bool merge_next(struct merge *merge, struct merge_record *record);
