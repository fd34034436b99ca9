/*
 * Decides what goes into a trace, on the queue's thread: definitions, thread names, clock readings,
 * chunk ends, and a `lost` record wherever a CPU's sample numbers have a gap. So a sample is
 * accounted for wherever on its way it was dropped.
 *
 * A start record begins a trace, and encoder_close ends it; another may follow. Counters
 * that come before the first start record are not written: they say what to count from.
 */
#pragma once

#include "output/options.h"
#include "stacks/interner.h"

/* A finished stack, and whose it is. */
struct thread_stack {
    uint32_t pid;
    uint32_t tid;
    uint64_t late; /* how much earlier than its place in the order it was taken */
    char name[RS_NAME_SIZE];
    struct stack_view frames;
};

struct sample_values {
    uint32_t cpu;
    uint16_t event;
    uint16_t unwinder; /* enum trace_unwinder */
    uint64_t sequence;
    uint64_t weight;
};

struct encoder;

int encoder_create(const struct queue_options *options, struct encoder **result);
void encoder_destroy(struct encoder *encoder);

void encoder_sample(struct encoder *encoder, uint64_t time, const struct thread_stack *stack,
                    const struct sample_values *values);
/* `module` is for a mapping, and else NULL. */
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

/* A source's entries may call the functions below only while this returns true. */
bool encoder_is_writing(const struct encoder *encoder);
/* An id from it holds until the next encoder_put has returned. */
struct interner *encoder_interner(const struct encoder *encoder);
struct kallsyms *encoder_kallsyms(const struct encoder *encoder);
/* Writes the thread's name, unless the trace has it. */
void encoder_name_thread(struct encoder *encoder, uint64_t time, const struct thread_stack *stack);
void encoder_put(struct encoder *encoder, const struct trace_record *record);
