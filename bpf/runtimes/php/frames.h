/* Adds the current thread's PHP frames to a stack event. */
#pragma once

#include "abi/runtimes/php/walk.h"
#include "core/runtime.h"

DEFINE_WALKER(php, PHP_MAX_TURNS)
