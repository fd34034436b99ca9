/* HotSpot's frames are not walked yet. */
#pragma once

#include "core/runtime.h"

#define jvm_add_frames(index) ((void)0)
