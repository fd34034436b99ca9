/* What a store's answer means. No state. */
#pragma once

#include "push/curl.h"

enum push_verdict {
    PUSH_TAKEN,
    PUSH_TRY_LATER,
    PUSH_TRY_SLOWER, /* or smaller: Pyroscope says the same of one that is larger than its burst */
    PUSH_TRY_SMALLER,
    PUSH_TOO_OLD,
    PUSH_REFUSED,
};

/* `why` is filled in unless the profile was taken. */
enum push_verdict push_judge(enum push_format format, const struct push_exchange *exchange,
                             struct error *why);
