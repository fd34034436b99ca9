/*
 * Keeps the pages of large stacks, which BPF sends apart from the events that refer to them
 * (bpf/core/paged_copy.h). They are charged to the budget. When it is short, those that have not
 * been used lately are dropped, and a stack that needs one stops there. One thread at a time.
 */
#pragma once

#include "abi/record.h"
#include "base/budget.h"
#include "base/map.h"

/* The caller sets `budget`, and zeroes the rest. */
struct stack_pages {
    struct budget *budget;
    struct map recent; /* by key: the pages that were put or used since the last ageing */
    struct map older;
    size_t charged;
};

void stack_pages_deinit(struct stack_pages *pages);
/* With no memory, the page is not kept. */
void stack_pages_put(struct stack_pages *pages, const struct rs_stack_page *page);
/* RS_COPY_PAGE bytes, valid until the next put or ageing; or NULL. */
const uint8_t *stack_pages_get(struct stack_pages *pages, uint64_t key);
/* Drops the pages that were neither put nor used since the last call. */
void stack_pages_age(struct stack_pages *pages);

/* What the unwinder must be given for a copy that is RS_COPY_PAGED: the address of `copy`. */
struct paged_copy {
    struct rs_copy copy;
    const uint64_t *keys;
    struct stack_pages *pages; /* NULL has no page */
};

/* `copy` is followed by its keys, which are borrowed. */
static inline struct paged_copy paged_copy_make(const struct rs_copy *copy,
                                                struct stack_pages *pages)
{
    return (struct paged_copy){*copy, (const uint64_t *)(copy + 1), pages};
}
