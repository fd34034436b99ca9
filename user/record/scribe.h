/*
 * Decides what goes into a trace, on the sink's thread: definitions, thread names, clock readings,
 * chunk ends, and a `lost` record wherever a CPU's sample numbers have a gap. So a sample is
 * accounted for wherever on its way it was dropped.
 *
 * A start record begins a trace, and scribe_close ends it; another may follow. Counters and waits
 * that come before the first start record are not written: they say what to count from.
 */
#pragma once

#include "abi/threads.h"
#include "record/sink.h"

struct scribe_taken {
    unsigned cpu;
    enum trace_unwinder unwinder;
    uint64_t sequence;
    uint64_t weight;
};

/* A sample or a wait. */
struct scribe_sample {
    uint32_t pid;
    uint32_t tid;
    uint64_t late;
    char name[RS_NAME_SIZE];
    struct stack_view stack;
    union {
        struct scribe_taken taken;
        struct rs_wait wait;
    };
};

struct scribe;

int scribe_create(const struct sink_options *options, struct scribe **result);
void scribe_destroy(struct scribe *scribe);

void scribe_sample(struct scribe *scribe, uint64_t time, const struct scribe_sample *sample);
void scribe_wait(struct scribe *scribe, uint64_t time, const struct scribe_sample *sample);
void scribe_task(struct scribe *scribe, uint64_t time, const struct task_news *news);
void scribe_record(struct scribe *scribe, struct trace_record *record, const struct module *module);
void scribe_flush(struct scribe *scribe, uint64_t time);
void scribe_sync(struct scribe *scribe, uint64_t time, struct sink_sync sync);
/* Brings in the threads of a snapshot's own trace. */
void scribe_snapshot(struct scribe *scribe, uint64_t time, const void *trace, size_t size);
/* For the writer of that trace. */
void scribe_snapshot_thread(struct scribe *scribe, uint64_t time,
                            struct trace_snapshot_thread thread, const struct stack_view *stack);
void scribe_close(struct scribe *scribe, uint64_t time);
struct sink_progress scribe_progress(const struct scribe *scribe);
