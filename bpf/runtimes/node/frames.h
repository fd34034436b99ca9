/* V8's frames are not walked yet. */
#pragma once

#include "core/runtime.h"

#define node_add_frames(index) ((void)0)
