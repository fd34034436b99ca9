/*
 * The code of runtimes that Ringside recognises and cannot read. Many native programs merely link
 * such a runtime, so the recorder warns of one only when a stack is in it.
 *
 * A watch is the dispatch thread's. The rest has no state.
 */
#pragma once

#include "base/splits.h"
#include "model/process.h"
#include "runtimes/shared.h"

#define UNREADABLE_MAX_RANGES 6
#define UNREADABLE_MAX_IN_FILE 4

/* One such runtime in one file. Its texts are static. */
struct unreadable_code {
    const char *name;
    const char *map_option; /* what makes it write a perf map; or NULL */
    bool generates_code;
    /* The file's addresses of code that is on the stack whenever the runtime runs a program. */
    struct address_range ranges[UNREADABLE_MAX_RANGES];
};

/* Of a plug-in that `is_unreadable`. */
struct unreadable_facts {
    size_t count;
    struct unreadable_code found[UNREADABLE_MAX_IN_FILE];
};

struct unreadable_file {
    uint64_t module; /* its serial */
    struct unreadable_code code;
};

/* What a process maps of such runtimes. Zeroed is empty. */
struct unreadable_watch {
    ARRAY(struct unreadable_file) files;
    bool has_other_generator; /* a runtime that can be read may have made its generated code */
    bool has_ended;           /* its owner's: the process is gone */
};

/* Waits as runtime_files_find does. */
struct unreadable_watch unreadable_watch_make(const struct mapping *mappings, size_t count);
void unreadable_watch_deinit(struct unreadable_watch *watch);

/* Warns of each runtime that the stack is in, and stops watching for it. Frames are leaf first. */
void unreadable_watch_check(struct unreadable_watch *watch, struct runtime_shared *shared,
                            pid_t pid, const struct code_address *frames, size_t count);

/* Says what the runtime's stacks lack, and the remedy if there is one. */
void unreadable_code_explain(const struct unreadable_code *code, struct error *problem);
