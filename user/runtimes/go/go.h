/*
 * Go. Its frames are native ones, whose names, unwind data and lines are in its files: see
 * format.h. Its walker finds only what is not on the stack. No state.
 */
#pragma once

#include "runtimes/runtime.h"

extern const struct runtime go_runtime;
