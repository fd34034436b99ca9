/*
 * Regular expressions, in PCRE2's syntax, matched without backtracking so that no pattern takes
 * exponential time. One thread at a time for each pattern.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

#define PATTERN_MAX_LENGTH 4096

struct pattern;

/* `whole` wants all of a subject to match. Fails with -EINVAL and the reason, or -ENOMEM. */
int pattern_create(const char *text, bool whole, struct pattern **result, struct error *error);
void pattern_destroy(struct pattern *pattern);

/* The subject is UTF-8. Returns 1 or 0, or -EINVAL if the pattern needs backtracking or is huge. */
int pattern_matches(struct pattern *pattern, const char *subject);
