/* The one memory budget, shared by rings, tables, queues and caches. Any thread may use it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

struct budget {
    size_t limit;
    atomic_size_t used;
    atomic_size_t for_program; /* the part of `used` that is measured, and has no other owner */
};

/* For memory that cannot be refused. What can be refused then gets less. */
static inline void budget_force(struct budget *budget, size_t bytes)
{
    atomic_fetch_add_explicit(&budget->used, bytes, memory_order_relaxed);
}

static inline void budget_return(struct budget *budget, size_t bytes)
{
    atomic_fetch_sub_explicit(&budget->used, bytes, memory_order_relaxed);
}

static inline bool budget_has_room(struct budget *budget, size_t bytes)
{
    return atomic_load_explicit(&budget->used, memory_order_relaxed) + bytes <= budget->limit;
}

/* Moves a charge that its owner keeps in `charged` to a new amount. */
static inline void budget_adjust(struct budget *budget, size_t *charged, size_t bytes)
{
    budget_force(budget, bytes - *charged);
    *charged = bytes;
}
