/* PHP's frames are not walked yet. */
#pragma once

#include "core/runtime.h"

#define php_add_frames(index) ((void)0)
