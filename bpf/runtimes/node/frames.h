/* Adds the current thread's V8 frames to a stack event. */
#pragma once

#include "abi/runtimes/node/walk.h"
#include "core/runtime.h"

DEFINE_WALKER(node, NODE_MAX_TURNS)
