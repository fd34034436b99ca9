/* Perl's frames are not walked yet. */
#pragma once

#include "core/runtime.h"

#define perl_add_frames(index) ((void)0)
