/*
 * Turns a sample from the kernel into a user stack of addresses in modules. It checks the kernel's
 * walk against the mappings as of the sample's time, and unwinds the copy if there is one. One
 * thread at a time.
 */
#pragma once

#include "async/event.h"
#include "model/stack_event.h"
#include "runtimes/resolver.h"
#include "stacks/tables.h"
#include "unwind/stack_pages.h"

/* The async task that a stack was taken in, and its thread's labels. Zeroed is neither. */
struct stack_task {
    uint64_t id;
    struct task_names names;
    size_t callees; /* of the user frames, how many are called by the logical ones */
};

struct user_stack {
    enum rs_stop stop;
    struct stack_task task; /* borrowed; finish_stack sets only a runtime's own labels */
    size_t count;
    struct code_address frames[RS_MAX_USER_FRAMES]; /* leaf first */
};

/* For keeping addresses beyond the record in hand. Any thread. */
void code_addresses_hold(const struct code_address *addresses, size_t count);
void code_addresses_release(const struct code_address *addresses, size_t count);

struct finish_context {
    struct module_cache *modules;
    struct binary_cache *binaries;
    struct tables *tables; /* NULL if the kernel does not walk this recording's stacks by tables */
    struct runtimes *runtimes; /* NULL for no contact with them */
    struct stack_pages *pages; /* NULL if no copy is RS_COPY_PAGED */
    struct process *parent;    /* of the stack's process; may be NULL */
};

void finish_stack(const struct finish_context *context, struct process *process,
                  const struct rs_stack_event *event, struct user_stack *stack);

/* Why a stack is incomplete, in a few words; NULL if it is whole. */
const char *stop_reason(enum rs_stop stop);
