/*
 * A recording's side in the kernel: its slot, targets, timers and wait window.
 *
 *     init, then any number of: enable, disable, close; and change, while it is closed
 *
 * The control thread's.
 */
#pragma once

#include "engine/pipeline.h"
#include "recording/target.h"
#include "sources/registry.h"

struct slot_options {
    struct target *target;   /* borrowed, as is the description */
    const char *description; /* of the target, for the trace */
    enum rs_unwind unwind;
    struct source_settings sources;
};

struct capture {
    struct engine *engine;
    unsigned slot;
    struct slot_options options;
    struct timers *timers;
    struct timers *retired; /* closing them is slow, so it waits until the new ones run */
    bool enabled;
    bool gate_open;
    bool has_run;
    uint64_t untracked; /* the kernel's count, as far as it has been admitted */
    uint64_t unadopted; /* earlier descendants that found no room, until they are admitted */
};

/* Claims a slot, or returns -EBUSY, and opens the perf events. Deinit is safe after a failure. */
int capture_init(struct capture *capture, struct engine *engine, const struct slot_options *options,
                 struct error *error);
void capture_deinit(struct capture *capture);

/* After a failure nothing has changed. */
int capture_change(struct capture *capture, const struct slot_options *options,
                   struct error *error);

void capture_enable(struct capture *capture);
/* Stops the events, and sends the last waits. */
void capture_disable(struct capture *capture);
/* That, and closes the gate, without waiting for the writers that are inside. */
void capture_seal(struct capture *capture);
/* That, and waits for them; then sends the exact counters, and admits other losses to `outputs`. */
void capture_close(struct capture *capture, uint64_t outputs);

/* Gives a timer to each CPU that a target has moved to. */
void capture_service(struct capture *capture);
/* For a trace that ends while the capture goes on. */
void capture_admit_losses(struct capture *capture, uint64_t outputs);

int capture_list_targets(const struct capture *capture, struct pid_list *list);
bool capture_covers(const struct capture *capture, pid_t pid);
uint64_t capture_taken(const struct capture *capture);
struct trace_settings capture_settings(const struct capture *capture);

/* "auto", "user" or "fp"; NULL past the last. */
const char *slot_unwind_name(unsigned unwind);
/* Returns -EINVAL for any other name. */
int slot_find_unwind(const char *name, enum rs_unwind *unwind);
