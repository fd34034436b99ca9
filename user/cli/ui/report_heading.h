/* What a report says above its tables. Errors are -ENOMEM. No state. */
#pragma once

#include "cli/ui/report_cells.h"

/* What was sampled; never NULL. */
const char *report_event_name(const struct profile *profile);
/* Appends how many samples of the event passed the filter, and out of how many. */
void report_put_samples(const struct profile *profile, struct buffer *out);
/* Appends the clause that ends a heading: how many samples were lost, or are incomplete. */
void report_put_losses(const struct profile *profile, struct buffer *out);

/*
 * Appends the heaviest programs, such as "cc1 92%, as 5%, ld 2% and 4 more"; or nothing, if there
 * is only one and `target` names it. Returns how many it has.
 */
size_t report_put_programs(const struct profile *profile, const char *target, struct buffer *out);

/* Prints it, or fills in the JSON's fields. */
int report_put_heading(const struct report *report, const struct profile_filter *filter);
