/* The daemon's status, for people. No state. */
#pragma once

#include <jansson.h>
#include <stdio.h>

void ctl_status_print(FILE *out, const json_t *status);
/* One line of a recording's counts, and where they went. */
void ctl_status_print_counts(FILE *out, const json_t *recording);
