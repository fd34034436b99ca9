/* pprof's profile.proto, in gzip. One thread at a time. */
#pragma once

#include "export/samples.h"

/* Returns the size before compression, or -ENOMEM. `out` is NULL to learn only the size. */
ssize_t pprof_write(const struct samples *samples, struct samples_range range, FILE *out);
