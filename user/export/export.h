/* The formats that a profile can be written in: one file each, and one line in export.c. */
#pragma once

#include <stdio.h>

#include "analysis/profile.h"

struct export_format {
    const char *name;
    int (*write)(const struct profile *profile, enum measure measure, FILE *out);
};

/* NULL, and an error that lists the known ones, if there is no such format. */
const struct export_format *export_find_format(const char *name, struct error *error);

int export_folded(const struct profile *profile, enum measure measure, FILE *out);
