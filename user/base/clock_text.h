/*
 * Clock times as people read them, mostly in the local time zone, and in a form that --from takes.
 * Times are nanoseconds since 1970 began in UTC. No state.
 */
#pragma once

#include "base/buffer.h"

/*
 * Appends "2026-01-31 02:31:10", with up to 9 decimals, which are cut and not rounded. In the hour
 * that the end of daylight saving repeats, the zone's offset follows.
 */
void clock_text_put(struct buffer *out, uint64_t utc_ns, int decimals);
/* As clock_text_put, and then the zone's name: "2026-01-31 02:31:10 CET". */
void clock_text_put_with_zone(struct buffer *out, uint64_t utc_ns, int decimals);
/* Appends "2026-01-31T01:31:10Z", for programs. */
void clock_text_put_utc(struct buffer *out, uint64_t utc_ns, int decimals);
/*
 * Appends "2026-01-31 02:31:10 to 02:36:10 CET". The end has a date if its day is another, and a
 * short range has decimals.
 */
void clock_text_put_range(struct buffer *out, uint64_t from_ns, uint64_t to_ns);
