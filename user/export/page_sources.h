/* The source files of a page, and such of their text as is near the lines that ran. No state. */
#pragma once

#include "analysis/stack_lines.h"
#include "export/page_json.h"
#include "symbols/source_text.h"

/*
 * Returns the list of `SourceFile` in page/lines.js, or NULL if memory ran out. With NULL for
 * `options`, no file is read.
 */
json_t *page_sources_describe(const struct stack_lines *lines, const struct locations *locations,
                              const struct source_text_options *options);
