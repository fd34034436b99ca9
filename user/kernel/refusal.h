/* Finds out why the kernel would not load or start the BPF programs, and says so. No state. */
#pragma once

#include "base/error.h"
#include "kernel/tier.h"

/* `compiler` is the version of the clang that built the object. Returns `code`. */
int refusal_explain_load(int code, enum kernel_tier tier, const char *compiler,
                         struct error *error);
/* For what follows a load that went well: rings, links and first runs. Returns `code`. */
int refusal_explain_start(int code, struct error *error);
