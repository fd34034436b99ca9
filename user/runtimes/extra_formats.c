#include "runtimes/extra_formats.h"

#include "runtimes/registry.h"

const struct extra_format *runtime_extra_formats(size_t index)
{
    for (size_t i = 0; runtime_registry[i]; i++) {
        const struct extra_format *format = runtime_registry[i]->extra_format;
        if (!format)
            continue;
        if (index == 0)
            return format;
        index--;
    }
    return NULL;
}
