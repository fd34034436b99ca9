/*
 * What signals mean to `record` itself: when to stop a recording that has no command, and when the
 * user has given up waiting. Zeroed, apart from `has_command`, is ready. The main thread's.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

struct endings {
    bool has_command;
    sigset_t received;   /* every signal so far */
    uint64_t asked_at;   /* when we were first asked to end, or 0 */
    uint64_t closing_at; /* since when only the output is waited for, or 0; the caller sets it */
    bool gave_up;        /* on the output */
};

void endings_take(struct endings *endings, const sigset_t *received);
/* Lets Ctrl-C or SIGTERM end a long export, which leaves the trace; `trace` is borrowed. */
void endings_allow_interruption(const char *trace);
