/*
 * Gives modules, frames and stacks their ids in one trace. It names each new frame, and writes each
 * definition before its first use. One thread at a time.
 */
#pragma once

#include "stacks/finish.h"
#include "symbols/kallsyms.h"
#include "trace/writer.h"

struct stack_view {
    const char *incomplete; /* the reason, or NULL */
    const struct code_address *user;
    size_t user_count;
    const uint64_t *kernel; /* like `user`, leaf first */
    size_t kernel_count;
    struct stack_task task;
    struct naming naming;
};

struct interner;

int interner_create(struct trace_writer *writer, struct kallsyms *kallsyms,
                    struct interner **result);
void interner_destroy(struct interner *interner);

/* 0 for "". */
uint32_t interner_string(struct interner *interner, const char *text);
uint32_t interner_module(struct interner *interner, const struct module *module);
uint32_t interner_stack(struct interner *interner, const struct stack_view *stack);
/* A logical stack alone. That of a task that `waits` ends in its await point. */
uint32_t interner_task_stack(struct interner *interner, struct task_frame *top, bool waits);
/* The id of the string that names it; 0 for NULL. */
uint32_t interner_task_kind(struct interner *interner, const struct task_frame *kind);

size_t interner_bytes(const struct interner *interner);
/* Whether it must be reset before it is used again. */
bool interner_is_full(const struct interner *interner, size_t limit);
/* Forgets every id. The writer's next chunk must be a reset. */
void interner_reset(struct interner *interner);

static inline struct trace_bytes task_labels_bytes(const struct task_labels *labels)
{
    return labels ? (struct trace_bytes){labels->text, labels->size} : (struct trace_bytes){0};
}
