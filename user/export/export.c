#include "export/export.h"

#include "base/cleanup.h"

static const struct export_format formats[] = {
    {"folded", export_folded},
};

const struct export_format *export_find_format(const char *name, struct error *error)
{
    CLEANUP(buffer_deinit) struct buffer known = {0};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(name, formats[i].name) == 0)
            return &formats[i];
        buffer_printf(&known, "%s%s", i ? ", " : "", formats[i].name);
    }
    error_format(error, "there is no format '%s'; choose from %s", name, buffer_text(&known));
    return NULL;
}
