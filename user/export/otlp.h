/*
 * OpenTelemetry's ProfilesData, which is also the body of an OTLP export request: a resource for
 * each group of samples, with a profile for each measure. One thread at a time.
 */
#pragma once

#include "export/samples.h"

/* Appends to `out`. The samples are sorted by group. Fails with -ENOMEM. */
int otlp_write(const struct samples *samples, struct samples_range range, struct buffer *out);
