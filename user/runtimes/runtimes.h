/*
 * Language runtimes, as the making of stacks sees them. Each has a file in this folder; kind.h has
 * what it provides.
 *
 * Nothing here waits for a runtime. A frame in generated code is given a module that knows where to
 * ask for its name, and whoever names it later does the waiting (agent.h). For each sample:
 *
 *     struct visit visit = runtimes_visit(runtimes, process, event);
 *     ... visit_unwinding, visit_find_row and visit_module, for frames in generated code ...
 *     ... visit_interpreted, for each frame that an interpreter added ...
 *
 * One thread at a time. The modules may be used from any, and may outlive all this.
 */
#pragma once

#include "base/budget.h"
#include "kernel/kernel.h"
#include "model/process.h"
#include "rundown/sleeper.h"
#include "unwind/cfi.h"

struct runtimes_options {
    int procfs;
    struct budget *budget;
    size_t limit; /* of that, for names */
    struct kernel *kernel;
};

struct runtimes;

/* The options are borrowed. */
int runtimes_create(const struct runtimes_options *options, struct runtimes **result);
void runtimes_destroy(struct runtimes *runtimes);
/* Forgets processes that have ended, and settles with the budget. Call about once a second. */
void runtimes_sweep(struct runtimes *runtimes);

/*
 * Tells the kernel of a process's interpreter ahead of its first sample, if the facts have an
 * image.
 */
void runtimes_meet(struct runtimes *runtimes, const struct process_facts *facts, uint64_t time);
/* Tells of a file that a process has mapped, so that a runtime's first contact can be prepared. */
void runtimes_foresee(struct runtimes *runtimes, const struct module *module);
void runtimes_take_note(struct runtimes *runtimes, const struct rs_runtime_note *note,
                        uint64_t time);
/* Takes the notes that follow a sleeper's event. */
void runtimes_take_notes(struct runtimes *runtimes, const struct sleeper *sleeper, uint64_t time);

/* Lasts until the next call that takes `runtimes`. */
struct visit {
    struct runtimes *runtimes;
    struct process *process;
    const struct rs_stack_event *event;
    struct guest *guest;
};

/* With no `runtimes`, the visit finds none. */
struct visit runtimes_visit(struct runtimes *runtimes, struct process *process,
                            const struct rs_stack_event *event);

/* How generated code leads to its caller. */
enum visit_unwinding {
    VISIT_FRAME_POINTERS,
    VISIT_OWN_DATA, /* by visit_find_row, which the kernel cannot do */
    VISIT_NO_WAY,
};

enum visit_unwinding visit_unwinding(struct visit *visit);
bool visit_find_row(struct visit *visit, const struct mapping *mapping, uint64_t pc,
                    bool interrupted, struct cfi_row *row);
/*
 * Stands for the mapping's own module, and is borrowed until the next sweep. It may move the
 * process's address back to the start of its function.
 */
struct module *visit_module(struct visit *visit, const struct mapping *mapping, uint64_t *address);
/* Likewise, for a frame of a runtime's own kind. NULL if the frame is to be left out. */
struct module *visit_interpreted(struct visit *visit, const uint64_t *frame, uint64_t *address);

/* Calls `report` for each runtime of the process, with what it lacks or NULL. May wait. */
int runtimes_examine(int procfs, const struct process_facts *facts,
                     void (*report)(void *context, const char *runtime, const char *problem),
                     void *context);
