/* Takes the native walk of the current thread through HotSpot's frames. */
#pragma once

#include "abi/runtimes/jvm/walk.h"
#include "core/stepper.h"

DEFINE_STEPPER(jvm)
