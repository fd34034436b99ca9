/*
 * Names as the text of `perf script` can carry them. That text has no quoting, so its readers
 * (FlameGraph, inferno, the Firefox Profiler and speedscope) guess where each part of a line ends.
 * Each function appends an escaped name, changed only where one of them would guess wrong.
 * No state.
 */
#pragma once

#include "base/buffer.h"

void perf_script_put_thread(const char *name, struct buffer *out);
void perf_script_put_function(const char *name, struct buffer *out);
void perf_script_put_module(const char *path, struct buffer *out);
