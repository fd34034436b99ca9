/* What the engine's threads share, and the messages that pass through its merge. Private to record.
 */
#pragma once

#include "abi/threads.h"
#include "engine/engine.h"
#include "kernel/kernel.h"
#include "merge/merge.h"
#include "os/sideband.h"
#include "output/queue.h"
#include "recording/triggers.h"
#include "sources/offcpu/wait_stacks.h"

#define MAX_OUTLETS 64

/* A set of slots or of outputs has one bit for each. */
#define for_each_bit(index, set)          \
    for (uint64_t rest_ = (set), (index); \
         rest_ && ((index) = (uint64_t)__builtin_ctzll(rest_), 1); rest_ &= rest_ - 1)

/* A recording, as the dispatch thread sees it. */
struct slot_state {
    unsigned slot;
    atomic_bool wants_rundown;                   /* the side band lost notices */
    atomic_bool detached;                        /* the dispatch thread has let go of it */
    atomic_uint_fast64_t lost;                   /* samples that never reached that thread */
    atomic_uint_fast64_t by_stop[RS_STOP_COUNT]; /* those that did */
    struct triggers triggers;

    /* That thread's own. */
    enum rs_unwind unwind;
    uint64_t outputs;
    struct wait_stacks wait_stacks;
    struct trace_counters *seen; /* the latest of each CPU */
};

/* After the ring records' kinds, since a sample goes through the merge as it is. */
enum message_kind {
    MESSAGE_NOTICE = 64,
    MESSAGE_FLUSH,
    MESSAGE_QUIT,
    MESSAGE_TASK_SLOTS, /* these two are a struct task_message */
    MESSAGE_TASK_EVENT,
    /* For a slot. */
    MESSAGE_ATTACH,
    MESSAGE_COUNTERS,
    MESSAGE_THROTTLED,
    MESSAGE_RESTART, /* its gate is closed, and will open on a new wait window */
    MESSAGE_DETACH,
    MESSAGE_TASK_LIST,
    MESSAGE_TASK_EDGE, /* one of its traces is about to begin or end */
    /* For outputs. */
    MESSAGE_OPEN,
    MESSAGE_RECORD,
    MESSAGE_FACTS,
    MESSAGE_SNAPSHOT,
    MESSAGE_SYNC,
    MESSAGE_FORGET, /* processes are to be described again */
    MESSAGE_CUT,    /* that too, and the trace ends; another follows */
    MESSAGE_CLOSE,
};

struct message {
    uint8_t kind;
    uint8_t slot;
    uint64_t outputs;
    union {
        struct {
            struct sideband_event event; /* without its path */
            struct module *module;       /* a reference, for a mapping */
            uint64_t lost_until;
        } notice;
        struct trace_counters counters; /* `outputs` are those that must get them */
        struct trace_throttled throttled;
        struct slot_state *slot_state;
        struct queue *queue;
        struct queue_sync sync;
        struct {
            enum rs_unwind unwind;
            bool async;
        } restart;
        struct {
            pid_t pid;
            struct task_listing *listing; /* a reference, or NULL */
        } task_list;
        struct process_facts *facts; /* owned */
        size_t size; /* of the encoded record, or the snapshot's trace, that follows the message */
    };
};

struct engine {
    int procfs;
    struct budget budget;
    struct cpus online;
    struct kernel_options sizes;
    size_t sideband_size;
    size_t bytes_a_cpu; /* what one more that comes online takes */
    atomic_size_t kernel_bytes;
    bool no_runtimes;
    struct containers containers; /* the dispatch thread's, but for its options */
    struct kernel *kernel;
    struct merge *merge; /* a source for each CPU's ring, then the three below */
    struct workers *workers;
    struct module_cache *modules;
    struct kallsyms *kallsyms;
    struct drain *drain;
    struct dispatch *dispatch;
    struct task_source *tasks;

    bool keeps_kernel;
    atomic_uint taken_slots; /* only the control thread changes it, and has the next */
    uint64_t taken_outputs;
    atomic_uint counted_slots;                    /* those whose counters are to be read */
    atomic_uint broad_slots;                      /* those that may want any process */
    atomic_uint_fast64_t dropped_waits[RS_SLOTS]; /* that found the merge full */
    int wakeup;                                   /* rung when a control thread has work */
};

static inline struct merge_source *engine_notice_source(const struct engine *engine)
{
    return merge_source(engine->merge, engine->sizes.cpu_count);
}

static inline struct merge_source *engine_control_source(const struct engine *engine)
{
    return merge_source(engine->merge, engine->sizes.cpu_count + 1);
}

static inline struct merge_source *engine_task_source(const struct engine *engine)
{
    return merge_source(engine->merge, engine->sizes.cpu_count + 2);
}

/* Pushes each CPU's counters for a slot. All but the outputs `needed_by` get them only with room.
 */
void engine_push_counters(struct engine *engine, struct merge_source *source, unsigned slot,
                          uint64_t needed_by);

/*
 * The control thread's way into the merge. Between hold and release nothing newer than the time
 * that hold returned is dispatched, so what is read in between can be stamped with it.
 */
uint64_t engine_hold(struct engine *engine);
struct message *engine_push(struct engine *engine, uint64_t time, enum message_kind kind,
                            unsigned slot, uint64_t outputs, size_t extra);
void engine_push_record(struct engine *engine, uint64_t time, uint64_t outputs,
                        const struct trace_record *record);
void engine_release(struct engine *engine);
/* All three at once, for a record that is never dropped. It gets the present time. */
void engine_send_record(struct engine *engine, uint64_t outputs, const struct trace_record *record);
