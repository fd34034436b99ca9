/* What each runtime gives to the rest of this folder. No state. */
#pragma once

#include "model/process.h"
#include "runtimes/agent.h"

/* The mapped file that holds a runtime. */
struct library {
    struct module *module; /* borrowed; NULL if there is none */
    uint64_t bias;
};

enum runtime_id {
    RUNTIME_GO,
    RUNTIME_PYTHON,
    /* These generate code. Of several in one process, the first has its names. */
    RUNTIME_DOTNET,
    RUNTIME_JVM,
    RUNTIME_NODE,
    RUNTIME_COUNT,
};

struct runtime_kind {
    const char *name;
    const char *export; /* a symbol by which its library is known */
    /* Returns 0, or what it lacks and the remedy. Only those with `names` look at the subject. */
    int (*check)(const struct subject *subject, struct library library, struct error *problem);
    const struct name_source *names;
};

extern const struct runtime_kind go_runtime, python_runtime, dotnet_runtime, jvm_runtime,
    node_runtime;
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
