/* What other formats have to know of go-pgo, whose compiler reads pprof too. No state. */
#pragma once

#include "analysis/locations.h"

/* Whether the frame is from Go's own table. */
bool go_pgo_owns(const struct location_module *module, const struct location_frame *frame);

/*
 * Whether some program for that compiler has no start lines. The compiler refuses a profile only if
 * no function at all has one, and would otherwise misplace every call of that program in silence.
 */
bool go_pgo_lacks_start_lines(const struct locations *locations);
