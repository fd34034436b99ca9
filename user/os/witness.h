/*
 * A child that stands beside the command and tells of every signal that it gets. Nothing in a
 * signal says who else was sent it, but nobody aims at the witness: what reaches it went to the
 * whole process group, cgroup or tree, and so to the command too. It ends when its parent does.
 * Zeroed is no witness. The main thread's.
 */
#pragma once

#include <stdint.h>

#include "os/command.h"

struct witness {
    pid_t pid;   /* 0 if there is none, or once it is reaped */
    int channel; /* readable when it has a report */
};

struct witness_report {
    int signal; /* 0 is the answer to witness_ask */
    pid_t sender;
    int code; /* as in siginfo_t; in an answer, the question */
};

/* Call before any thread is started or any file opened. `arguments` are the end of our argv. */
int witness_start(struct witness *witness, const struct command *command, char **arguments);
void witness_deinit(struct witness *witness);

/* The answer follows the reports of all signals that were sent before the question. */
void witness_ask(const struct witness *witness, uint8_t question);
/* Returns false if there is no report now. */
bool witness_read(const struct witness *witness, struct witness_report *report);
