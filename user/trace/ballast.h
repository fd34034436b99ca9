/*
 * Deep recursion packs so well that a real trace could expand further than readers allow
 * (allowance.h). This works out how large a trace has to be, so that its writer can add padding.
 * Most need none. Zeroed is new. One thread at a time.
 */
#pragma once

#include "base/array.h"
#include "trace/records.h"

struct ballast {
    uint64_t nodes; /* stacks that were defined */
    uint64_t text;  /* that a command may print, or handle */
    /* By the type of a definition, and then by id less one: the text that it stands for. */
    ARRAY(uint32_t) lengths[TRACE_STACK + 1];
};

/* Also for a reset; the sums stay. */
void ballast_forget(struct ballast *ballast);
size_t ballast_bytes(const struct ballast *ballast);

/* Call for each record. Without memory, the result is only too low. */
void ballast_add(struct ballast *ballast, const struct trace_record *record);
uint64_t ballast_least_size(const struct ballast *ballast);
