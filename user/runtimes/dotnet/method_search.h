/*
 * Finds the unwind data of one .NET method, many of which keep no frame pointer. It is in Windows'
 * format: in the image for precompiled code, and in memory for what the JIT made. This only reads,
 * so it needs nothing of the runtime. Every call belongs on a worker.
 */
#pragma once

#include "abi/learned.h"
#include "base/text.h"
#include "os/process_handle.h"
#include "runtimes/dotnet/windows_unwind.h"

/* The most reads of the process's memory in one search. */
#define METHOD_READS_A_FRAME 1024
#define METHOD_MAX_SIZE (256 * KIB)

struct dotnet_method {
    uint64_t start;
    uint32_t size;
    bool is_precompiled;
    bool is_stub;    /* this one address is in no method */
    bool is_unknown; /* the search for it was given up */
    uint8_t unwind[WINDOWS_MAX_UNWIND];
    uint8_t opening[RS_BLOCK_SIZE]; /* the first bytes of a method from the JIT */
};

/* Of the header of a method from the JIT. */
struct method_layout {
    uint64_t count_offset;
    uint64_t functions_offset;
};

/* The caller fills in all but `reads` and `found`. */
struct method_search {
    uint64_t address;
    uint64_t mapping_start; /* of the address's mapping, as is `bias` */
    uint64_t bias;
    uint64_t lowest; /* the process has code all the way from here to the address */
    struct method_layout layout;
    unsigned reads;
    struct dotnet_method found;
};

/* Each returns 0, or -EIO if it cannot read. A file with no PE image there gives -ENOEXEC. */
int method_search_file(struct method_search *search, int fd);
int method_search_memory(struct method_search *search, const struct process_handle *process);
