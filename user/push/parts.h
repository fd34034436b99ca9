/*
 * Makes a queued trace into profiles that a store takes: one for each container or service and
 * each measure, cut into several where one would be too large, so that no stack is lost. It keeps
 * the slice that it read last, since the next part is mostly of that one too. Set `options`, and
 * zero the rest. One thread at a time.
 *
 *     if (the item's first part has no count)
 *         push_parts_plan(parts, item, &error);
 *     else
 *         push_parts_make(parts, item, max_size, &profile, exchange, &error);
 */
#pragma once

#include "push/formats.h"
#include "push/queue.h"

struct push_parts {
    const struct push_options *options;
    struct map silenced; /* the caller's: services, as in a part, whose parts start out as failed */

    /* The rest is private. */
    uint64_t serial; /* of the item that `job` has read; 0 for none */
    struct push_slice slice;
    struct export_job job;
    struct samples samples;
    bool has_warned_of_labels;
};

struct push_profile {
    struct push_part part;
    size_t size;      /* as the store counts it */
    uint64_t samples; /* that were taken; 0 for a measure of waits */
};

/* Frees the slice that is kept. */
void push_parts_release(struct push_parts *parts);

/*
 * Replaces the item's first part with the parts of the next slice, and one for the rest. Returns
 * how many samples the trace says were lost, if that is its first slice; or an error.
 */
int64_t push_parts_plan(struct push_parts *parts, struct push_item *item, struct error *error);

/*
 * Takes the item's first part, and makes the request for as much of it as fits in `max_size`. The
 * rest stays with the item. Fails with -EFBIG if nothing fits, or -E2BIG if the budget has no room
 * just now; `profile` then has the part too.
 */
int push_parts_make(struct push_parts *parts, struct push_item *item, size_t max_size,
                    struct push_profile *profile, struct push_exchange *exchange,
                    struct error *error);

/* Removes the parts that were cut from the same profile as this one. Returns how many. */
size_t push_parts_remove_siblings(struct push_item *item, const struct push_part *part);
