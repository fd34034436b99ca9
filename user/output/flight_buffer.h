/*
 * The flight recorder: a storage that holds the last few traces in memory, each whole and
 * compressed, and drops the oldest. One thread writes; any may take a flight range, which keeps its
 * traces alive for as long as it lasts.
 */
#pragma once

#include "base/array.h"
#include "base/budget.h"
#include "output/storage.h"

struct flight_options {
    uint64_t keep;
    size_t limit;
    struct budget *budget; /* must outlive every flight range */
    struct budget *kept;   /* of all flights; once it is spent, each has only its fair share */
};

struct flight_contents {
    uint64_t span;
    size_t bytes;
};

struct flight_range {
    ARRAY(struct segment *) segments;
    uint64_t from;
};

struct flight;

struct flight *flight_create(const struct flight_options *options);
void flight_destroy(struct flight *flight);

/* Destroying it leaves the flight as it is. */
struct storage *flight_storage(struct flight *flight);
/* How often, and at what size, the one who writes should start a new trace. */
uint64_t flight_cut_every(const struct flight *flight);
size_t flight_cut_size(const struct flight *flight);

/* With the trace that is being written, if `now` is not 0. */
struct flight_contents flight_contents(struct flight *flight, uint64_t now);

/* The `last` nanoseconds of the traces that have ended; all that is kept, if that is 0. */
int flight_take(struct flight *flight, uint64_t last, struct flight_range *flight_range);
void flight_range_deinit(struct flight_range *flight_range);
/* Writes it as one whole trace. `file_name` is set to the storage's, if it has one. */
int flight_range_write(const struct flight_range *flight_range, struct storage *storage,
                       const char *reason, const char **file_name);
