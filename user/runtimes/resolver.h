/*
 * A frame resolver asks a process's runtimes about the frames of one stack event.
 *
 * It never waits for a runtime. A frame in generated code gets a module that knows where to ask for
 * its name, and whoever names it later does the waiting (jit/name_fetcher.h).
 *
 * The dispatch thread's. It lasts until the next call that takes its `runtimes`. The modules that
 * it gives are borrowed until the next sweep; once held, any thread may use them.
 */
#pragma once

#include "runtimes/runtime.h"
#include "runtimes/runtimes.h"
#include "unwind/unwinder.h"

struct frame_resolver {
    struct runtimes *runtimes; /* NULL if runtimes are left alone */
    struct process *process;
    const struct rs_stack_event *event;
    struct runtime_process *known; /* NULL while the process has shown no runtime */
    struct task_labels *labels;    /* that a walked frame has given the stack; or NULL */
};

struct frame_resolver frame_resolver_begin(struct runtimes *runtimes, struct process *process,
                                           const struct rs_stack_event *event);
/* For reading another process's code at the same moment. It fills in `event`, and borrows it. */
struct frame_resolver frame_resolver_of_other(const struct frame_resolver *resolver,
                                              struct process *other, struct rs_stack_event *event);

/* How the process's generated code leads to its caller. */
enum runtime_stepping frame_resolver_stepping(struct frame_resolver *resolver);
/* Reads generated code, as it is now. May wait for a worker, until its deadline. */
bool frame_resolver_read_code(struct frame_resolver *resolver, const struct mapping *mapping,
                              uint32_t *effort, uint64_t address, void *bytes, size_t size);
/* For STEP_BY_RUNTIME. `pc` is about to run if `interrupted`, and else a return address. */
bool frame_resolver_step(struct frame_resolver *resolver, const struct mapping *mapping,
                         uint64_t pc, bool interrupted, struct cfi_row *row);
/* See `awaits_frame` in runtime.h. */
bool frame_resolver_awaits_frame(struct frame_resolver *resolver, const struct flow_code *code,
                                 uint64_t pc);
/* Places a frame that is at this address of the process, in a mapping of generated code. */
struct code_address frame_resolver_generated(struct frame_resolver *resolver,
                                             const struct mapping *mapping, uint64_t address);

/* Whether a runtime's stepper owns this address in generated code. May wait for a worker. */
bool frame_resolver_is_stepped(struct frame_resolver *resolver, uint64_t address);
/* For a frame that is. Appends the run's group to `words`, and returns as the stepper does. */
enum rs_stop frame_resolver_step_run(struct frame_resolver *resolver, struct unwind_run *run,
                                     struct buffer *words);

/*
 * Turns a frame of a runtime's own kind into up to RUNTIME_MAX_INLINED, leaf first. Returns how
 * many, or -ENOENT if no runtime of the process has that kind.
 */
int frame_resolver_walked(struct frame_resolver *resolver, const uint64_t *words,
                          struct code_address *frames);
/* Whether the first of these native frames runs a group with RS_ANCHOR_IN_LOOP(kind). */
bool frame_resolver_is_loop(struct frame_resolver *resolver, uint64_t kind,
                            const struct code_address *frames, size_t count);
/* Whether it holds for any of these native frames; see `unlinks_frames` in runtime.h. */
bool frame_resolver_unlinks_frames(struct frame_resolver *resolver, uint64_t kind,
                                   const struct code_address *frames, size_t count);
/* Whether the frame is in the finding's loop of a runtime whose stepping is by frame pointer. */
bool frame_resolver_is_framed_loop(const struct frame_resolver *resolver,
                                   struct code_address frame);
/* After the whole stack: whether it is inside the loop of an interpreter that gave no frames. */
bool frame_resolver_lacks_frames(const struct frame_resolver *resolver,
                                 const struct code_address *frames, size_t count);
