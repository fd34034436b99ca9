/*
 * What a reader of traces needs to know of the registry's runtimes: their names, and how to tell
 * their libraries from a program's own code. No state.
 */
#pragma once

#include <stdbool.h>

/* Each list ends in NULL, or is NULL. */
struct runtime_libraries {
    const char *language;     /* as in a trace's frames */
    const char *const *paths; /* parts of the paths of source files */
    const char *const *names; /* starts of the names of functions */
};

#define LIBRARY_MARKS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* As users know the runtime of a trace's language; NULL if there is none. */
const char *runtime_name_of_language(const char *language);

/* Whether a function is of the runtime itself or of an installed package. */
bool runtime_is_library(const char *language, const char *path, const char *name);
bool runtime_libraries_have(const struct runtime_libraries *libraries, const char *path,
                            const char *name);
