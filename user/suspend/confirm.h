/*
 * Checks, after the release, an instant that was found by watching the scheduler. Private to
 * suspend. No state.
 */
#pragma once

#include "kernel/kernel.h"
#include "suspend/roster.h"

/* The process as it was at the instant. */
struct confirm_subject {
    pid_t pid;
    uint64_t image;
    uint64_t code_pages;
    const struct roster *roster; /* with every thread settled */
    const struct map *switches;  /* after the instant, and taken already */
};

struct confirmation {
    bool were_at_rest; /* each thread that has run since was seen to start only after the instant */
    bool has_ended;    /* the program has, by an exit or an exec */
    bool has_unmapped_code;
};

struct confirmation confirm_instant(struct kernel *kernel, const struct confirm_subject *subject);

/* Takes out of the text of a maps file each file's mapping that `earlier` does not have too. */
int confirm_keep_common_files(struct buffer *maps, struct buffer *earlier);
