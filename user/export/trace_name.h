/* Keeps a binary trace from getting a name that promises something else. No state. */
#pragma once

#include "base/error.h"

/* Fails with -EINVAL, and lists our own endings, if the name has that of any other kind of file. */
int trace_name_check(const char *path, struct error *error);
