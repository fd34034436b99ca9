/*
 * The times at which other traces, and not the one being read, stand for one process. overlap.h has
 * the rule. Zeroed is empty. One thread at a time.
 */
#pragma once

#include "analysis/coverage.h"

enum claim_kind {
    CLAIM_WAITS,
    CLAIM_TASKS,
    CLAIM_ANY_WAITS, /* another trace has the waits, whether or not they are taken from there */
    CLAIM_SAMPLES,   /* plus the number that the trace being read gives their event */
    CLAIM_KINDS = CLAIM_SAMPLES + TRACE_MAX_EVENTS,
};

struct claims {
    ARRAY(struct stretch) times[CLAIM_KINDS]; /* after claims_finish: in order, and apart */
};

/* A trace that overlaps the one being read. */
struct rival {
    const struct coverage *coverage;
    bool is_earlier; /* in the catalog */
};

/* Call for each rival, and then claims_finish. Fails with -ENOMEM. */
int claims_add(struct claims *claims, uint64_t pid, const struct coverage *own, struct rival rival);
void claims_finish(struct claims *claims, const struct coverage *own);
void claims_deinit(struct claims *claims);

bool claims_have(const struct claims *claims, enum claim_kind kind, uint64_t time);
/* The first part of `wanted` that is not claimed. It is empty if there is none. */
struct stretch claims_first_free(const struct claims *claims, enum claim_kind kind,
                                 struct stretch wanted);
