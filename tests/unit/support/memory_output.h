/*
 * An output whose traces stay in memory, and are then read back as a reader would see them. Only
 * the main thread may use it.
 */
#pragma once

#include "base/text.h"
#include "output/queue.h"
#include "support/test.h"

#define MEMORY_OUTPUT_CPUS 3
#define SMALLEST_QUEUE (256 * KIB)

/* An event of a trace. Its text fields are not valid; `text` stands for them. */
struct seen {
    struct trace_record record;
    size_t trace; /* which of the output's, from 0 */
    /* A stack, root first and joined with `;`; a mapping's path; a name; or what was lost. */
    char text[96];
};

struct memory_output {
    struct storage storage;
    struct queue *queue;
    ARRAY(struct buffer) traces;
    /* Set by memory_output_finish. */
    struct queue_progress progress;
    ARRAY(struct seen) seen;
};

void memory_output_init(struct memory_output *output, struct budget *budget, size_t queue_limit);
/* Call it once the queue has been ended. It checks that each trace is closed and in order. */
void memory_output_finish(struct memory_output *output);
void memory_output_deinit(struct memory_output *output);

size_t memory_output_count(const struct memory_output *output, enum trace_type type);
/* The test fails if there are too few of this type. */
const struct seen *memory_output_get(const struct memory_output *output, enum trace_type type,
                                     size_t index);
/* The sum of the `lost_events` records for `what`. */
uint64_t memory_output_lost(const struct memory_output *output, const char *what);
