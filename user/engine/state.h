/* What the engine's threads share. Private to this folder. */
#pragma once

#include "engine/engine.h"
#include "engine/messages.h"
#include "engine/plugin.h"
#include "engine/watch.h"
#include "os/containers.h"
#include "os/thread.h"

/* One slot, as the dispatch thread sees it. */
struct slot_state {
    /* Written by the dispatch thread; read by the control thread. */
    atomic_bool has_lost_notices;
    atomic_bool is_detached;
    atomic_uint_fast64_t lost;                   /* samples that never reached dispatch */
    atomic_uint_fast64_t by_stop[RS_STOP_COUNT]; /* the samples that did */

    atomic_uint_fast64_t dropped[RS_RECORD_TYPES]; /* records that found the merge full */

    /* The dispatch thread's own. */
    const struct slot_observer *observer;
    struct slot_settings settings;
    uint64_t outputs;            /* bit set */
    struct trace_counters *seen; /* the latest of each CPU */
};

struct loaded_plugin {
    const struct plugin *type;
    void *self;
    struct plugin_host host;
};

struct engine {
    struct engine_resources resources;
    struct budget budget;
    struct cpus online;
    struct kernel_options sizes;
    size_t sideband_size;
    size_t bytes_a_cpu; /* what one more CPU that comes online takes */
    atomic_size_t kernel_bytes;
    struct containers_options containers;

    /* Its sources: each CPU's ring, the notices, the control thread, and then each plug-in. */
    struct merge *merge;
    struct drain *drain;
    int drain_wakeup;
    struct dispatch *dispatch;
    struct thread dispatch_thread;
    struct progress drain_progress;    /* rounds */
    struct progress dispatch_progress; /* items */
    struct watch *watch;
    struct loaded_plugin plugins[ENGINE_MAX_PLUGINS];
    size_t plugin_count;

    struct slot_state slots[RS_SLOTS];
    /* Bit sets, written by the control thread and read by any. */
    atomic_uint taken_slots;
    atomic_uint counted_slots; /* those whose counters the drain thread is to read */
    atomic_uint broad_slots;   /* those that may want any process */
    uint64_t taken_outputs;    /* a bit set too, which only the control thread reads */
};

#define ENGINE_OWN_SOURCES 2

/* Goes through the plug-ins that have this hook. */
#define for_each_plugin(plugin, engine, hook)                               \
    for (const struct loaded_plugin *(plugin) = (engine)->plugins;          \
         (plugin) < (engine)->plugins + (engine)->plugin_count; (plugin)++) \
        if ((plugin)->type->hook)

static inline struct merge_source *engine_notice_source(const struct engine *engine)
{
    return merge_source(engine->merge, engine->resources.cpu_count);
}

static inline struct merge_source *engine_control_source(const struct engine *engine)
{
    return merge_source(engine->merge, engine->resources.cpu_count + 1);
}

/*
 * Pushes each CPU's counters for a slot. The outputs in `needed_by` are sure to get them, and the
 * others do if they have room.
 */
void engine_push_counters_to(struct engine *engine, struct merge_source *source, unsigned slot,
                             uint64_t needed_by);
