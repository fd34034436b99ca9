/* --from and --to. The main thread's. */
#pragma once

#include "analysis/range.h"
#include "cli/cli.h"

/* A child parser. Its input is a zeroed `struct wanted_range *`. */
extern const struct argp range_parser;
