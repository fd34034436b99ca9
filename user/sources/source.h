/*
 * An event source. Its `plugin` is what the engine calls; the hooks here are what a recording
 * calls, on the control thread, with the same `self`. For each slot they come in this order:
 *
 *     prepare, conclude                  at the start, and for each change of settings
 *     enable ... disable, close          any number of times; the gate is open in between
 *     release                            also after a prepare that failed, or with none
 *
 * By the first `enable`, the plug-in's on_rundown has seen each target.
 *
 * Every hook may be NULL. The `enable` of each source is called whether or not its settings ask for
 * anything, and so are the rest.
 */
#pragma once

#include "engine/plugin.h"
#include "os/cpus.h"
#include "os/pid_list.h"
#include "sources/registry.h"
#include "trace/records.h"

struct source_request {
    unsigned slot;
    const struct source_settings *settings;
    const struct pid_list *processes; /* those that the target names; none for a cgroup or all */
    int cgroup;                       /* a descriptor that lasts as long as the target, or -1 */
    const struct cpus *cpus;          /* nothing is recorded on the others */
    bool is_new_target;
};

#define MAX_MEASURES (RS_EVENTS + 8)

/* Their text is static. */
struct declared_measures {
    size_t count;
    struct trace_measure items[MAX_MEASURES];
};

/* Counts events that the source could not record, under the name that the trace gives them. */
struct loss_report {
    void (*add)(void *context, const char *what, uint64_t count);
    void *context;
};

struct source {
    struct plugin plugin;

    /* Whether these settings need its part of the BPF object. If NULL, all do. */
    bool (*needs_programs)(const struct source_settings *settings);
    void (*declare_measures)(const struct source_settings *settings,
                             struct declared_measures *list);

    /* Does all that can fail, and changes nothing that the slot's present settings rely on. */
    int (*prepare)(void *self, const struct source_request *request, struct error *error);
    /* The request takes effect, or it is dropped because some source could not prepare. */
    void (*conclude)(void *self, const struct source_request *request, bool is_accepted);
    /* These processes have become targets without a fork that BPF saw. */
    void (*add_targets)(void *self, unsigned slot, const struct pid_list *processes);

    void (*enable)(void *self, unsigned slot);
    /* Whenever the engine's descriptor has been readable, while the slot is running or paused. */
    void (*service)(void *self, unsigned slot);
    /*
     * One of the slot's traces is about to begin or end while it is enabled, and the merge is held.
     * What `read_edge` finds, `push_edge` sends at the one time that the whole edge has.
     */
    void (*read_edge)(void *self, unsigned slot);
    void (*push_edge)(void *self, unsigned slot, uint64_t time);
    /* Reports what was lost since the last call. */
    void (*take_losses)(void *self, unsigned slot, const struct loss_report *report);
    void (*disable)(void *self, unsigned slot);
    /* No BPF program is writing for the slot any more. */
    void (*close)(void *self, unsigned slot);
    void (*release)(void *self, unsigned slot);
};

#define SOURCE_DECLARATION(name) extern const struct source name##_source;
EACH_SOURCE(SOURCE_DECLARATION)
