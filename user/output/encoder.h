/*
 * Decides what goes into a trace, on the queue's thread: definitions, thread names, clock readings,
 * chunk ends, and a `lost` record wherever a CPU's sample numbers have a gap. So a sample is
 * accounted for wherever on its way it was dropped.
 *
 * A start record begins a trace, and encoder_close ends it; another may follow. Counters and waits
 * that come before the first start record are not written: they say what to count from.
 */
#pragma once

#include "abi/threads.h"
#include "output/queue.h"

struct encoder_taken {
    unsigned cpu;
    enum trace_unwinder unwinder;
    uint64_t sequence;
    uint64_t weight;
};

/* A sample or a wait. */
struct encoder_sample {
    uint32_t pid;
    uint32_t tid;
    uint64_t late;
    char name[RS_NAME_SIZE];
    struct stack_view stack;
    union {
        struct encoder_taken taken;
        struct rs_wait wait;
    };
};

struct encoder;

int encoder_create(const struct queue_options *options, struct encoder **result);
void encoder_destroy(struct encoder *encoder);

void encoder_sample(struct encoder *encoder, uint64_t time, const struct encoder_sample *sample);
void encoder_wait(struct encoder *encoder, uint64_t time, const struct encoder_sample *sample);
void encoder_task(struct encoder *encoder, uint64_t time, const struct task_news *news);
void encoder_record(struct encoder *encoder, struct trace_record *record,
                    const struct module *module);
void encoder_flush(struct encoder *encoder, uint64_t time);
void encoder_sync(struct encoder *encoder, uint64_t time, struct queue_sync sync);
/* Brings in the threads of a snapshot's own trace. */
void encoder_snapshot(struct encoder *encoder, uint64_t time, const void *trace, size_t size);
/* For the writer of that trace. */
void encoder_snapshot_thread(struct encoder *encoder, uint64_t time,
                             struct trace_snapshot_thread thread, const struct stack_view *stack);
void encoder_close(struct encoder *encoder, uint64_t time);
struct queue_progress encoder_progress(const struct encoder *encoder);
