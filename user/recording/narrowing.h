/*
 * The options -u and -C, which keep a part of any target: one user's threads, and what happens on
 * some CPUs. They are apart from the target, so that `ctl set` can change either alone.
 */
#pragma once

#include "base/buffer.h"
#include "control/option.h"
#include "os/cpus.h"

/* The name, letter, argument and help of each, which `top` shares. */
#define NARROWING_USER_WORDS \
    "uid", 'u', "USER", "Only this user's processes: all of them, or those of the target"
#define NARROWING_CPU_WORDS \
    "cpu", 'C', "CPUS", "Only on these CPUs, such as 0,2-3: every process, or the target"

/* Zeroed keeps everything. */
struct narrowing {
    bool has_user;
    bool has_cpus;
    uid_t uid;     /* a real user id */
    char user[64]; /* its name, or else its number */
    struct cpus cpus;
};

/* Of struct narrowing. */
extern const struct option_table narrowing_option_table;

/* Without -C, all that there could ever be. */
struct cpus narrowing_cpus(const struct narrowing *narrowing);
/* A process goes by its main thread's user. */
bool narrowing_keeps_process(const struct narrowing *narrowing, int procfs, pid_t pid);
/* What follows a target's description, such as " of user postgres on CPUs 0-3". */
void narrowing_put_words(const struct narrowing *narrowing, struct buffer *out);
