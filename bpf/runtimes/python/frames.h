/* Adds the current thread's CPython frames to a stack event. */
#pragma once

#include "abi/runtimes/python/walk.h"
#include "core/runtime.h"

DEFINE_WALKER(python, PYTHON_MAX_STEPS)
