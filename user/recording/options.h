/*
 * The options of one recording, as `record` and the daemon both take them: its target, how it
 * unwinds, its sources, and its limits. One thread at a time.
 */
#pragma once

#include "control/option.h"
#include "recording/slot.h"
#include "trace/records.h"

/* The name, letter, argument and help of the options that choose a target, which `top` shares. */
#define TARGET_PID_WORDS "pid", 'p', "PID[,PID...]", "Running processes, and all their descendants"
#define TARGET_TID_WORDS "tid", 't', "TID[,TID...]", "Running threads, and no others"
#define TARGET_NO_INHERIT_WORDS "no-inherit", 0, NULL, "Leave those descendants out"
#define TARGET_CGROUP_WORDS "cgroup", 0, "PATH", "A cgroup or systemd unit, and those below it"
#define TARGET_ALL_WORDS \
    "all-cpus", 'a', NULL, "Every process in this PID namespace and those below it"

#define TARGET_MAX_DESCRIPTION 1000

/* At most one kind of target is set. It owns its ids and its description. */
struct target_settings {
    struct pid_list pids;
    struct pid_list tids;
    const char *command; /* the words of one, as the description */
    const char *cgroup;
    bool all;
    bool no_inherit;
    struct buffer description; /* filled in from the others */
};

/* Text points into the object of options. An amount of 0 was not given. */
struct recording_settings {
    struct target_settings target;
    struct slot_options slot; /* whoever opens the target calls slot_options_aim */
    bool is_timed_by_command; /* it ends with a command that is not its target */
    uint64_t delay;
    uint64_t duration; /* from the end of the delay */
    uint64_t memory;
    const char *output;
};

/* Of struct recording_settings. */
extern const struct option_table recording_option_table;

/* Leaves the settings with no target. */
void target_settings_deinit(struct target_settings *settings);
bool target_settings_are_set(const struct target_settings *settings);
/* A narrowing with no target is of all processes. Returns -EINVAL if there is neither. */
int recording_settings_require_target(struct recording_settings *settings, struct error *error);
/* The result borrows from both arguments. `command` is the command's process, if there is one. */
struct target_options target_settings_options(const struct target_settings *settings,
                                              const pid_t *command);
/* Whether the protocol's object of options names a target, or a narrowing that can stand for one.
 */
bool target_is_given(const json_t *options);

/* Borrows the target, and copies its description. Call it again if the narrowing changes. */
void slot_options_aim(struct slot_options *options, struct target *target, const char *description);

/* The settings for a trace's start record. Their text points into `options` or is static. */
struct trace_settings slot_options_describe(const struct slot_options *options);

/* "auto", "user" or "fp"; NULL past the last. */
const char *unwind_mode_name(unsigned mode);
