/* HotSpot, whose own tables lead through its frames (abi/runtimes/jvm/walk.h). It is only read. */
#pragma once

#include "runtimes/runtime.h"

extern const struct runtime jvm_runtime;
