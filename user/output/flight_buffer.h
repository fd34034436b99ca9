/*
 * The flight recorder: a storage that holds the last few traces in memory, each whole and
 * compressed, and drops the oldest. One thread writes; any may take a flight range, which keeps its
 * traces alive for as long as it lasts.
 */
#pragma once

#include "analysis/clock_map.h"
#include "base/array.h"
#include "base/budget.h"
#include "output/storage.h"

struct flight_buffer_options {
    uint64_t keep;         /* nanoseconds of the past */
    size_t limit;          /* bytes */
    struct budget *budget; /* must outlive every flight range */
    struct budget *kept;   /* shared by all buffers; once it is spent, each has an equal share */
};

struct flight_buffer_contents {
    uint64_t span;
    size_t bytes;
};

/* Zeroed is all that is kept. */
struct flight_times {
    uint64_t last; /* nanoseconds up to the end */
    uint64_t from; /* monotonic, as `to` is */
    uint64_t to;
};

struct flight_range {
    ARRAY(struct segment *) segments;
    uint64_t from;
    uint64_t to;
};

struct flight_buffer;

struct flight_buffer *flight_buffer_create(const struct flight_buffer_options *options);
void flight_buffer_destroy(struct flight_buffer *flight);

/* Destroying the storage leaves the buffer as it is. */
struct storage *flight_buffer_storage(struct flight_buffer *flight);
/* How often, and at what size, the writer should start a new trace. */
uint64_t flight_buffer_cut_every(const struct flight_buffer *flight);
size_t flight_buffer_cut_size(const struct flight_buffer *flight);

/* What is held. Unless `now` is 0, the span includes the trace that is being written. */
struct flight_buffer_contents flight_buffer_contents(struct flight_buffer *flight, uint64_t now);

/* Adds the times that are kept to a map, with `now` as above. Fails with -ENOMEM. */
int flight_buffer_map_clocks(struct flight_buffer *flight, uint64_t now, struct clock_map *map);

/* Takes these times of the traces that have ended. */
int flight_buffer_take(struct flight_buffer *flight, struct flight_times times,
                       struct flight_range *range);
void flight_range_deinit(struct flight_range *range);
/* Writes the range as one whole trace. `file_name` is set to the storage's, or to NULL. */
int flight_range_write(const struct flight_range *range, struct storage *storage,
                       const char *reason, const char **file_name);
