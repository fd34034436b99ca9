/*
 * The recorder's side of abi/runtimes/stepper.h: takes a copy of a stack through one run of a
 * runtime's frames. The walk needs the target's memory as it is now, so a worker does it. The
 * dispatch thread's.
 */
#pragma once

#include "abi/runtimes/stepper.h"
#include "runtimes/runtime.h"
#include "unwind/unwinder.h"

/* The part of a runtime's table for such frames. It also has `take_note` and `name_frame`. */
struct stepper {
    /* Looks for its code, unless it knows. May wait for a worker. Returns whether there is news. */
    bool (*find_code)(struct runtime_instance *instance);
    bool (*owns_code)(struct runtime_instance *instance, uint64_t address);
    /* In place of the table's `configure`. */
    void (*configure)(const struct runtime_instance *instance, struct rs_runtimes *known);
    /*
     * Appends the run's frames to `words`. `time` is when the stack was copied. Returns
     * RS_STOP_NONE if it has moved to the caller.
     */
    enum rs_stop (*step)(struct runtime_instance *instance, struct unwind_run *run, uint64_t time,
                         struct buffer *words);
};

/* What the walks of one process have learnt. Zeroed is empty. */
struct host_stepper {
    void *walker;
    size_t charged;
};

struct host_stepping {
    /* On a worker. `walk` has only its walker set; `data` is a copy, which is copied back. */
    void (*run)(void *walk, void *data);
    size_t walk_size;
    void *data;
    size_t data_size;
    const struct unwind_run *copy; /* may be NULL, if it reads no stack */
    struct buffer *words;          /* may be NULL, if it emits none */
};

/* Hands its notes to the runtime. Returns the walker's stop, or RS_STOP_NOT_CAPTURED. */
enum rs_stop host_stepper_run(struct host_stepper *stepper, struct runtime_instance *instance,
                              const struct host_stepping *stepping);
/* Forgets all, so that notes which have been dropped since are made again. */
void host_stepper_reset(struct host_stepper *stepper, struct runtime_instance *instance);

/* For a walk: whether the thread's stack, up to this address, is still as it was copied. */
bool host_stepper_is_unchanged(struct walker *walker, uint64_t end);

struct run_frame run_frame_of(const struct unwind_run *run);
/* Makes the run's registers those of its native caller. */
void run_frame_export(const struct run_frame *frame, struct unwind_run *run);
