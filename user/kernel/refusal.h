/* Finds out why the BPF object could not be loaded, and says so. No state. */
#pragma once

#include "base/error.h"
#include "kernel/tier.h"

/* `compiler` is the version of the clang that built the object. Returns `code`. */
int refusal_explain(int code, enum kernel_tier tier, const char *compiler, struct error *error);
