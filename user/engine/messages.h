/*
 * What passes through the merge besides ring records. The first byte of every item is its type: an
 * enum rs_record_type, an enum message_type, or the `message_type` of a plug-in.
 */
#pragma once

#include "abi/slot.h"
#include "os/sideband.h"
#include "output/queue.h"
#include "rundown/reading.h"

/* What else watches a slot's records. Each function runs on the dispatch thread. */
struct slot_observer {
    void *context;
    /* Sampling starts, or goes on after a gap. */
    void (*on_restart)(void *context, uint64_t time);
    void (*on_sample)(void *context, uint32_t pid, unsigned event, uint64_t weight);
    /* `on_death` and `on_tick` return whether the control thread should be woken. */
    bool (*on_death)(void *context, pid_t pid, int signal);
    bool (*on_tick)(void *context, uint64_t time);
};

struct slot_settings {
    enum rs_unwind unwind;
    bool no_inherit;
    bool takes_all; /* every process is its target */
};

enum message_type {
    MESSAGE_NOTICE = 64,
    MESSAGE_FLUSH,
    MESSAGE_QUIT,
    MESSAGE_BARRIER,
    /* For a slot. */
    MESSAGE_ATTACH,
    MESSAGE_CONFIGURE,
    MESSAGE_RESTART, /* its gate is closed, and is about to open */
    MESSAGE_COUNTERS,
    MESSAGE_DETACH,
    /* For outputs. */
    MESSAGE_OPEN,
    MESSAGE_RECORD,
    MESSAGE_PROCESS,
    MESSAGE_SNAPSHOT,
    MESSAGE_SYNC,
    MESSAGE_FORGET, /* processes are to be described again */
    MESSAGE_CUT,    /* the trace ends and another follows, so processes are forgotten too */
    MESSAGE_CLOSE,
    MESSAGE_OF_FIRST_PLUGIN,
};

struct message {
    uint8_t type;
    uint8_t slot;
    uint64_t outputs; /* bit set */
    union {
        struct {
            struct sideband_event event; /* without its path */
            struct module *module;       /* a reference, for a mapping */
            uint64_t lost_until;
        } notice;
        /* The message owns whichever of `reading` and `facts` it has. */
        struct {
            struct process_reading *reading;
            struct process_facts *facts;
        } process;
        struct trace_counters counters; /* `outputs` are those that must get them */
        const struct slot_observer *observer;
        struct slot_settings settings;
        atomic_bool *has_passed; /* set when a barrier is reached */
        struct queue *queue;
        struct queue_sync sync;
        size_t size; /* of the encoded record, or the snapshot's trace, that follows the message */
    };
};
