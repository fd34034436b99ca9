#include "runtimes/jit/any_jit.h"

#include "runtimes/jit/perf_map.h"

const struct runtime any_jit_runtime = {
    .name = "JIT", .names = &perf_files, .jitdump_names = &perf_files};
