/*
 * The async tasks of one process, for a snapshot. The dispatch thread fills it; whoever asked may
 * read it once it is done. Each of the two has a reference.
 */
#pragma once

#include <jansson.h>

#include "async/model.h"
#include "base/array.h"
#include "base/buffer.h"

struct task_listing {
    atomic_uint references;
    atomic_bool done;
    ARRAY(struct task_news) tasks; /* with references to their names */
};

/* It has one reference. NULL without memory. */
struct task_listing *task_listing_create(void);
/* Accepts NULL. */
void task_listing_release(struct task_listing *listing);
void task_listing_add(struct task_listing *listing, const struct task_news *task);

/* Each adds to a snapshot's own, and sorts the listing. */
void task_listing_put_json(struct task_listing *listing, json_t *snapshot);
void task_listing_put_text(struct task_listing *listing, struct buffer *out);
