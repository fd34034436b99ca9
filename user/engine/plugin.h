/*
 * The engine's side of an event source: the hooks that the engine calls, and all that a source may
 * call in return. A source's state is one object for each engine, which every hook gets as `self`.
 * The hooks run on three threads, and the source keeps their parts of that state apart.
 */
#pragma once

#include "base/bits.h"
#include "kernel/kernel.h"
#include "merge/merge.h"
#include "os/sideband.h"
#include "output/queue.h"

struct engine;
struct dispatch;

/* What an engine shares with its plug-ins and recordings. Any thread may read it. */
struct engine_resources {
    int procfs;
    int wakeup; /* rung when the control thread has work */
    unsigned cpu_count;
    bool no_runtimes;
    bool is_in_pod; /* every process that can be seen is in the recorder's own pod */
    struct budget *budget;
    struct kernel *kernel;
    struct workers *workers;
    struct module_cache *modules;
    struct kallsyms *kallsyms;
};

/* Lasts as long as the plug-in. */
struct plugin_host {
    struct engine *engine;
    const struct engine_resources *resources;
    uint8_t message_type;       /* whatever it pushes with this first byte comes to take_message */
    struct merge_source *queue; /* its own way into the merge, if it has a `drain` hook */
};

/* Any hook but `create` and `destroy` may be NULL. None may wait for a target. */
struct plugin {
    const struct kernel_part *bpf; /* NULL if it has no programs */
    uint64_t record_types;         /* bit set of the enum rs_record_type that take_record gets */

    /* On the control thread, before the other threads start and after they end. */
    int (*create)(const struct plugin_host *host, void **self);
    void (*destroy)(void *self);

    /* On the drain thread. `on_sideband` sees each notice as soon as it is read, out of order. */
    void (*on_sideband)(void *self, const struct sideband_event *event);
    /* Publishes a watermark of at most this one to its queue. Returns how soon to call it again. */
    uint64_t (*drain)(void *self, uint64_t now, uint64_t watermark);

    /* On the dispatch thread, in time order. Records come only for a slot that is attached. */
    void (*take_record)(void *self, struct dispatch *dispatch, const struct rs_record *record);
    void (*take_message)(void *self, struct dispatch *dispatch, const void *message);
    /* The slot's gate is about to open, or the slot has been detached. */
    void (*on_slot_reset)(void *self, struct dispatch *dispatch, unsigned slot);
    /* The process has had the notice. `module` is for a mapping, and else NULL. */
    void (*on_notice)(void *self, struct dispatch *dispatch, const struct process *process,
                      const struct sideband_event *event, const struct module *module);
    /* A rundown of the slot has read the process. */
    void (*on_rundown)(void *self, struct dispatch *dispatch, unsigned slot,
                       const struct process *process);
    /* The process no longer maps the module, whose file stays open while anything holds it. */
    void (*on_unmapped)(void *self, pid_t pid, const struct module *module);
    /* May add to any source's stack, which its thread has had since the time `since`. */
    void (*amend_stack)(void *self, struct dispatch *dispatch, const struct rs_record *record,
                        uint64_t since, struct user_stack *stack);
    /* About once a second. */
    void (*sweep)(void *self, struct dispatch *dispatch);
};

/*
 * The control thread's way into the merge. Between hold and release nothing newer than the time
 * that hold returned is dispatched, so that time must be short and must not depend on any target.
 */
uint64_t engine_hold(struct engine *engine);
/*
 * Returns room for an item, whose first byte is its type. It waits for memory, and is never NULL.
 */
void *engine_push_item(struct engine *engine, uint64_t time, size_t size);
void engine_release(struct engine *engine);

/* The drain thread's way, for on_sideband. NULL if there is no room. */
void *engine_push_notice(struct engine *engine, uint64_t time, size_t size);

/* Any thread may call engine_hurry and the three functions on slots. */

/* Asks for the watermarks to pass the present moment as soon as they can. */
void engine_hurry(struct engine *engine);
/* Bit set of the slots that have the process as a target, or may have. */
uint32_t engine_slots_wanting(const struct engine *engine, pid_t pid);
/* Records of this type that found a ring or the merge full, since the last call. */
uint64_t engine_take_dropped(struct engine *engine, unsigned slot, enum rs_record_type type);

/* The place in the order of the item in hand, and how much earlier its true time is. */
uint64_t dispatch_time(const struct dispatch *dispatch);
uint64_t dispatch_lateness(const struct dispatch *dispatch);
/* NULL if nothing is known of it. */
const struct process *dispatch_find_process(const struct dispatch *dispatch, pid_t pid);

/* Bit set of the slots whose target, a cgroup or the system, is known to include the process. */
uint32_t dispatch_broad_slots_with(const struct dispatch *dispatch, const struct process *process);
/* The bit set of the outputs of these slots. */
uint64_t dispatch_outputs(const struct dispatch *dispatch, uint32_t slots);
struct queue *dispatch_queue(const struct dispatch *dispatch, uint64_t output);

/*
 * Gives the event's user stack as frames in modules, and describes its process to the slot's
 * outputs. The stack lasts until the next call. `is_live` says that BPF has only just walked it,
 * so that it shows what the kernel's unwind table lacks.
 */
struct user_stack *dispatch_finish_stack(struct dispatch *dispatch,
                                         const struct rs_stack_event *event, bool is_live);
/* Finishes the stack of a thread that was copied where it slept. */
struct user_stack *dispatch_finish_sleeper(struct dispatch *dispatch, unsigned slot,
                                           struct sleeper *sleeper);
/* Lets each plug-in's amend_stack see it. */
void dispatch_amend_stack(struct dispatch *dispatch, const struct rs_record *record, uint64_t since,
                          struct user_stack *stack);

/* Finishes and sends a sample, and counts a gap before its number as lost. For take_record. */
void dispatch_sample(struct dispatch *dispatch, const struct rs_stack_event *event,
                     uint64_t sequence, uint64_t weight);
