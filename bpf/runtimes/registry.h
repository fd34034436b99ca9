/* The walker of each runtime in RS_EACH_WALKED_RUNTIME. See core/runtime.h. */
#pragma once

#include "runtimes/go/frames.h"
#include "runtimes/jvm/frames.h"
#include "runtimes/node/frames.h"
#include "runtimes/perl/frames.h"
#include "runtimes/php/frames.h"
#include "runtimes/python/frames.h"
#include "runtimes/ruby/frames.h"
