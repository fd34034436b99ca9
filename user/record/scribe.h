/*
 * Decides what goes into a trace, on the sink's thread: definitions, thread names, clock readings,
 * chunk ends, and a `lost` record wherever a CPU's sample numbers have a gap. So a sample is
 * accounted for wherever on its way it was dropped.
 */
#pragma once

#include "record/sink.h"

struct scribe_sample {
    struct trace_sample fields; /* the scribe fills in `stack` and `incomplete` */
    uint64_t late;
    uint64_t sequence;
    char name[RS_NAME_SIZE];
    struct stack_view stack;
};

struct scribe;

int scribe_create(const struct sink_options *options, struct scribe **result);
void scribe_destroy(struct scribe *scribe);

void scribe_sample(struct scribe *scribe, uint64_t time, const struct scribe_sample *sample);
void scribe_record(struct scribe *scribe, struct trace_record *record, const struct module *module);
void scribe_flush(struct scribe *scribe, uint64_t time);
void scribe_close(struct scribe *scribe);
struct sink_progress scribe_progress(const struct scribe *scribe);
