/* The options of one recording: its target, how it unwinds, and its sources. No state. */
#pragma once

#include "recording/slot.h"
#include "trace/records.h"

/* The settings for a trace's start record. Their text points into `options` or is static. */
struct trace_settings slot_options_describe(const struct slot_options *options);

/* "auto", "user" or "fp"; NULL past the last. */
const char *unwind_mode_name(unsigned mode);
