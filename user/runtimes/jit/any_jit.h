/*
 * The runtime of generated code that no other claims: frame pointers, and perf's files. No state.
 */
#pragma once

#include "runtimes/runtime.h"

/* It is in no file, and so not in the registry. */
extern const struct runtime any_jit_runtime;
