/* The start of the code of V8's baseline compiler, Sparkplug. No state. */
#pragma once

#include "unwind/flow/flow.h"

/* On x86-64 such code calls a builtin to make its frame. This is `awaits_frame` of runtime.h. */
bool node_awaits_frame(const struct flow_code *code, uint64_t pc);
