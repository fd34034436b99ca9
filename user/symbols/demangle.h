/*
 * C++ and Rust names as their authors wrote them. Names come from files that nobody vouches for, so
 * the result, the time to get it and the stack that it takes are all bounded. No state.
 */
#pragma once

#include "base/buffer.h"

/* The most of a mangled name that is worth reading, and the longest result. */
#define DEMANGLE_MAX_LENGTH 32768
#define DEMANGLE_MAX_SHOWN 8192

/*
 * Appends the name, with no parameter list; unchanged if it is not one that can be demangled. A C++
 * name that is too long to show has `<...>` for its template arguments. Any other is cut.
 */
void demangle_put(const char *name, struct buffer *out);
bool demangle_is_rust(const char *name);
