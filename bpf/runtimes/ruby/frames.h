/* Adds the current thread's CRuby frames to a stack event. */
#pragma once

#include "abi/runtimes/ruby/walk.h"
#include "core/runtime.h"

DEFINE_WALKER(ruby, RUBY_MAX_STEPS)
