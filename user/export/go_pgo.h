/* What pprof has to know of the go-pgo format, whose compiler reads pprof too. No state. */
#pragma once

#include "analysis/locations.h"

/*
 * Whether some program for that compiler has no start lines. The compiler refuses a profile only if
 * no function at all has one, and would otherwise misplace every call of that program in silence.
 */
bool go_pgo_lacks_start_lines(const struct locations *locations);
