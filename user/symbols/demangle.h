/*
 * C++ and Rust names as their authors wrote them. Names come from files that nobody vouches for, so
 * both the result and the time to get it are bounded. No state.
 */
#pragma once

#include "base/buffer.h"

#define DEMANGLE_MAX_LENGTH 8192

/* Appends the name, with no parameter list; unchanged if it is not one that can be demangled. */
void demangle_put(const char *name, struct buffer *out);
bool demangle_is_rust(const char *name);
