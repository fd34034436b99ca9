/*
 * The recording behind `top`: `ringside record` itself, in a child that writes its trace to a pipe.
 * So `top` sees just what a file would hold. The child dies with its parent. Start it before any
 * signal is blocked or any thread is started.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct top_source {
    pid_t pid;
    int trace;
    int messages; /* its standard error, kept until the screen is given back */
};

/* `arguments` are record's, from its own name to a NULL. */
int top_source_start(struct top_source *source, char **arguments, struct error *error);

/* Ends the recorder, passes on what it had to say, and returns its exit status. */
int top_source_finish(struct top_source *source);
