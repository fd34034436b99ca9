#include "runtimes/registry.h"

/* The folder of each NAME defines `const struct runtime NAME_runtime`. */
#define EACH_RUNTIME(X) \
    X(go)               \
    X(python)           \
    X(ruby)             \
    X(php)              \
    X(perl)             \
    X(dotnet)           \
    X(jvm)              \
    X(node)             \
    X(erlang)           \
    X(unreadable)

#define DECLARE(name) extern const struct runtime name##_runtime;
#define ADDRESS(name) &name##_runtime,

EACH_RUNTIME(DECLARE)

const struct runtime *const runtime_registry[] = {EACH_RUNTIME(ADDRESS) NULL};
