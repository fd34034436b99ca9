#include "runtimes/libraries.h"

#include <string.h>

#include "runtimes/registry.h"

static const struct runtime *find(const char *language)
{
    for (size_t i = 0; runtime_registry[i]; i++) {
        const char *own = runtime_registry[i]->libraries.language;
        if (own && strcmp(own, language) == 0)
            return runtime_registry[i];
    }
    return NULL;
}

const char *runtime_name_of_language(const char *language)
{
    const struct runtime *runtime = find(language);
    return runtime ? runtime->name : NULL;
}

bool runtime_libraries_have(const struct runtime_libraries *libraries, const char *path,
                            const char *name)
{
    for (const char *const *part = libraries->paths; part && *part; part++)
        if (strstr(path, *part))
            return true;
    for (const char *const *start = libraries->names; start && *start; start++)
        if (strncmp(name, *start, strlen(*start)) == 0)
            return true;
    return false;
}

bool runtime_is_library(const char *language, const char *path, const char *name)
{
    const struct runtime *runtime = find(language);
    return runtime && runtime_libraries_have(&runtime->libraries, path, name);
}
