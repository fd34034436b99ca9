/* Every runtime that Ringside knows. Constant. */
#pragma once

#include "runtimes/runtime.h"

/* Ends with NULL. */
extern const struct runtime *const runtime_registry[];
