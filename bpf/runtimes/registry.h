/* The walker of each runtime in RS_EACH_WALKED_RUNTIME. See core/runtime.h. */
#pragma once

#include "runtimes/python/frames.h"
