/* What each runtime gives to the rest of this folder. No state. */
#pragma once

#include "model/process.h"
#include "runtimes/agent.h"
#include "runtimes/runtimes.h"

/* The mapped file that holds a runtime. */
struct library {
    struct module *module; /* borrowed; NULL if there is none */
    uint64_t bias;
};

/*
 * Every runtime, and the struct runtime_kind that its file defines. Of several that generate code
 * in one process, the first has its names.
 */
#define EACH_RUNTIME(X)       \
    X(GO, go_runtime)         \
    X(PYTHON, python_runtime) \
    X(DOTNET, dotnet_runtime) \
    X(JVM, jvm_runtime)       \
    X(NODE, node_runtime)

#define RUNTIME_ID(id, kind) RUNTIME_##id,
enum runtime_id {
    EACH_RUNTIME(RUNTIME_ID) RUNTIME_COUNT
};

struct managed;

struct runtime_kind {
    const char *name;
    const char *export; /* a symbol by which its library is known */
    /* Returns 0, or what it lacks and the remedy. Only those with `names` look at the subject. */
    int (*check)(const struct subject *subject, struct library library, struct error *problem);

    /* The rest is for those that generate code. */
    const char *language; /* as in a trace's frames */
    const struct name_source *names;
    const struct name_source *jitdump_names; /* instead, if it writes one; NULL to ignore that */
    /*
     * NULL for frame pointers. It may read the process's memory. A `problem` rules out names too.
     */
    enum visit_unwinding (*unwinding)(const struct subject *subject, struct library library,
                                      struct managed *managed, struct error *problem);
};

#define RUNTIME_DECLARATION(id, kind) extern const struct runtime_kind kind;
EACH_RUNTIME(RUNTIME_DECLARATION)
extern const struct runtime_kind *const runtime_kinds[RUNTIME_COUNT];

struct libraries {
    struct library of[RUNTIME_COUNT];
    struct library jitdump;
};

/* A file is looked into once, however many processes map it. Any thread. */
struct libraries libraries_find(const struct mapping *mappings, size_t count);

/* Gives the process's address of each export, or 0. */
void library_find_exports(struct library library, const char *const *names, uint64_t *addresses,
                          size_t count);
