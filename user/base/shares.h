/*
 * The one table that shares out the memory budget. No state; any thread.
 *
 * A user is sure of its *share*, and the shares add up to the budget. Since most recordings leave
 * most shares unused, a user may borrow more, up to its *cap*. The kernel's parts borrow once, at
 * the start. The others borrow only while the budget has room, by its measured use.
 */
#pragma once

#include "base/budget.h"

#define SHARES_WHOLE 480

/* User, share, cap; in parts of SHARES_WHOLE. */
#define EACH_SHARE(X)                                                                        \
    X(PROGRAM, 60, 160)     /* code, stacks, holes in the heap, and all that is uncharged */ \
    X(RINGS, 55, 120)       /* BPF rings */                                                  \
    X(SIDEBANDS, 15, 30)    /* perf rings */                                                 \
    X(SCRATCHES, 48, 120)   /* the BPF programs' working spaces */                           \
    X(ROWS, 40, 60)         /* unwind rows in the kernel */                                  \
    X(PROCESSES, 15, 60)    /* the kernel's tables of processes and mappings */              \
    X(THREADS, 20, 20)      /* what sources keep in the kernel for each thread */            \
    X(MERGE, 30, 120)       /* records on their way to dispatch */                           \
    X(STACK_PAGES, 5, 60)   /* of large stacks, which several copies share */                \
    X(QUEUES, 30, 120)      /* records on their way to outputs */                            \
    X(DEFINITIONS, 30, 30)  /* the stacks and names that open traces have defined */         \
    X(FLIGHT, 30, 160)      /* all flight recorders */                                       \
    X(BINARIES, 27, 160)    /* symbols and unwind data, which can be read again */           \
    X(FILE_COPIES, 5, 30)   /* of small files that may soon be written over */               \
    X(RUNTIMES, 30, 80)     /* names of JIT and interpreted code */                          \
    X(TASKS, 15, 80)        /* the state of async tasks */                                   \
    X(TASK_BUFFERS, 15, 60) /* their events and names */                                     \
    X(SLEEPERS, 10, 120)    /* copies of sleeping threads' stacks, during a rundown */

enum share {
#define SHARE_NAME(name, share, cap) SHARE_##name,
    EACH_SHARE(SHARE_NAME)
#undef SHARE_NAME
};

/* The bytes that the user is sure of, in a budget of `memory`. */
size_t share_of(size_t memory, enum share user);
/* The most that it may have with what it borrows. */
size_t share_cap(size_t memory, enum share user);
/*
 * The room that the user must leave free when it borrows. Caches leave more than the others, and so
 * give way before any sample is dropped.
 */
size_t share_headroom(size_t memory, enum share user);
/* What the user may have now, from its share to its cap, given the `held` that it has charged. */
size_t share_allowance(const struct budget *budget, enum share user, size_t held);
