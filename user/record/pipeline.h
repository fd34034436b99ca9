/* What the engine's threads share, and the messages that pass through its merge. Private to record.
 */
#pragma once

#include "abi/threads.h"
#include "kernel/kernel.h"
#include "merge/merge.h"
#include "os/sideband.h"
#include "record/engine.h"
#include "record/sink.h"

/* A recording, as the drain and dispatch threads see it. */
struct subscriber {
    unsigned slot;
    struct rs_slot settings;
    bool waits;
    struct sink *sink;
    atomic_bool wants_rundown; /* the side band lost notices */
    atomic_bool detached;      /* the dispatch thread has let go of it */
};

/* After the ring records' kinds, since a sample goes through the merge as it is. */
enum message_kind {
    MESSAGE_NOTICE = 64,
    MESSAGE_COUNTERS,
    MESSAGE_FLUSH,
    MESSAGE_ATTACH,
    MESSAGE_RECORD,
    MESSAGE_FACTS,
    MESSAGE_DETACH,
    MESSAGE_QUIT,
};

struct message {
    uint8_t kind;
    uint8_t slot;
    union {
        struct {
            struct sideband_event event; /* without its path */
            struct module *module;       /* a reference, for a mapping */
            uint64_t lost_until;
        } notice;
        struct {
            struct trace_counters values;
            bool final;
        } counters;
        struct subscriber *subscriber;
        struct process_facts *facts; /* owned */
        size_t record_size;          /* an encoded trace record follows the message */
    };
};

struct engine {
    int procfs;
    struct budget budget;
    struct cpus online;
    struct kernel_options sizes;
    size_t sideband_size;
    struct kernel *kernel;
    struct merge *merge; /* a source for each CPU's ring, then the two below */
    struct module_cache *modules;
    struct kallsyms *kallsyms;
    struct drain *drain;
    struct dispatch *dispatch;

    uint32_t taken_slots;          /* the control thread's */
    atomic_uint counted_slots;     /* those whose counters are to be read */
    atomic_uint broad_slots;       /* those that may want any process */
    atomic_uint_fast64_t *dropped; /* samples that found a queue full, by CPU and slot */
    atomic_uint_fast64_t dropped_waits;
    int bell; /* rung when a control thread has work */
};

static inline struct merge_source *engine_notice_source(const struct engine *engine)
{
    return merge_source(engine->merge, engine->sizes.cpu_count);
}

static inline struct merge_source *engine_control_source(const struct engine *engine)
{
    return merge_source(engine->merge, engine->sizes.cpu_count + 1);
}

static inline atomic_uint_fast64_t *engine_dropped(const struct engine *engine, unsigned slot,
                                                   unsigned cpu)
{
    return &engine->dropped[cpu * RS_SLOTS + slot];
}

/* Pushes each CPU's counters for a slot. Unless they are `final`, only if there is room. */
void engine_push_counters(struct engine *engine, struct merge_source *source, unsigned slot,
                          bool final);

/*
 * The control thread's way into the merge. Between hold and release nothing newer than the time
 * that hold returned is dispatched, so what is read in between can be stamped with it.
 */
uint64_t engine_hold(struct engine *engine);
struct message *engine_push(struct engine *engine, uint64_t time, enum message_kind kind,
                            unsigned slot, size_t extra);
void engine_push_record(struct engine *engine, uint64_t time, unsigned slot,
                        const struct trace_record *record);
void engine_release(struct engine *engine);
/* All three at once, for a record that is never dropped. It gets the present time. */
void engine_send_record(struct engine *engine, unsigned slot, const struct trace_record *record);
