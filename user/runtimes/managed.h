/*
 * Finds the unwind data of .NET's methods, many of which keep no frame pointer. It is in Windows'
 * format: in the file for precompiled code, and in memory for what the JIT made. This only reads,
 * so it needs nothing of the runtime. One thread at a time.
 */
#pragma once

#include "abi/unwind.h"
#include "runtimes/kind.h"
#include "unwind/windows.h"

/* The most reads of the process's memory in search of methods that have not been seen yet. */
#define MANAGED_READS_A_FRAME 1024
#define MANAGED_READS_A_SAMPLE 4096

struct managed_function {
    uint64_t start;
    uint32_t size;
    bool is_precompiled;
    bool is_stub;    /* this one address is in no method */
    bool is_unknown; /* the search for it was given up */
    uint8_t unwind[WINDOWS_MAX_UNWIND];
};

/* Of the header of a method from the JIT. */
struct managed_layout {
    uint64_t count_offset;
    uint64_t functions_offset;
};

/* Of one process. Zeroed, but for the first two, is new. */
struct managed {
    const struct subject *subject; /* borrowed */
    struct managed_layout layout;
    unsigned reads;                           /* the owner zeroes it for each sample */
    ARRAY(struct managed_function) functions; /* those seen so far, sorted */
};

/* Returns -ENOTSUP for a version that is not known and does not describe itself. */
int managed_find_layout(struct library runtime, struct managed_layout *layout,
                        struct error *problem);

/* Also for when code may have been replaced; it stays usable. */
void managed_forget(struct managed *managed);

/* NULL if it cannot be read, or the sample's reads are used up. Valid until the next call. */
const struct managed_function *managed_find(struct managed *managed, const struct process *process,
                                            const struct mapping *mapping, uint64_t address);
/* `pc` is about to run if `interrupted`, and else a return address. */
bool managed_find_row(struct managed *managed, const struct process *process,
                      const struct mapping *mapping, uint64_t pc, bool interrupted,
                      struct cfi_row *row);
