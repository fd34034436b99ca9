/* Adds the current thread's Perl frames to a stack event. */
#pragma once

#include "abi/runtimes/perl/walk.h"
#include "core/runtime.h"

DEFINE_WALKER(perl, PERL_MAX_STEPS)
