/*
 * The command to be profiled: a child that waits before its exec until the recording is ready.
 *
 * Order of calls: spawn, before any thread is started or any signal or limit is changed, so that
 * the command inherits what we did; release; take_status, until it has ended. Abandon may follow
 * spawn at any point.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

struct command_options {
    char **arguments;
    const char *user;     /* as identity_find takes it, or NULL to stay as we are */
    const char *variable; /* is set to 1 for it, unless NULL */
    bool stdout_to_stderr;
};

struct command {
    pid_t pid; /* 0 once reaped */
    int channel;
    const char *name;
    bool stopped;
    int status; /* from waitpid, once it has ended */
};

/* Returns -ENOENT if there is no such command, and -ENOEXEC if it cannot be run. */
int command_spawn(struct command *command, const struct command_options *options,
                  struct error *error);
/* Lets it exec, and waits until it has. Fails as command_spawn does, or with -EINTR if dead. */
int command_release(struct command *command, struct error *error);
/* Ends a child that was never released; leaves any other running. */
void command_abandon(struct command *command);
/* Takes what waitpid gave for it. */
void command_take_status(struct command *command, int status);
/* The signal that it died of, or 0. */
int command_fatal_signal(const struct command *command);
/* Its status as a shell gives it. */
int command_exit_status(const struct command *command);

/* For running it in place of this process instead. Both fail as command_spawn does. */
int command_check(const struct command_options *options, struct error *error);
int command_become(const struct command_options *options, struct error *error);
