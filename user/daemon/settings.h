/*
 * A recording's options, as the control protocol gives them. Text points into the JSON. Settings
 * own their PIDs and description. One thread at a time.
 */
#pragma once

#include "control/protocol.h"
#include "output/rotation.h"
#include "recording/recording.h"

/* What `set` can change. */
struct settings {
    struct perf_sampling sampling;
    enum rs_unwind unwind;
    bool waits;
    bool async;
    unsigned async_groups; /* 0 for all */

    bool has_target;
    enum rs_scope scope;
    struct pid_list pids;
    bool no_inherit;
    const char *cgroup;
    struct buffer description;
};

/* What is fixed at the start. An amount of 0 was not given. */
struct plan {
    uint64_t duration;
    size_t memory;
    const char *output;
    struct user_file_owner owner;
    uint64_t rotate;
    uint64_t rotate_size;
    struct retention retention;
    uint64_t keep;
    const char *save_dir;
    struct triggers_options triggers;
    uint64_t cool_down;
};

/*
 * Lays the options over `settings`, which has no target yet. With a `plan`, they are those of
 * `start`. Deinit is safe after a failure.
 */
int settings_parse(struct settings *settings, struct plan *plan, json_t *options, pid_t peer,
                   struct error *error);
void settings_deinit(struct settings *settings);

int settings_check_name(const char *name, struct error *error);

static inline bool plan_rotates(const struct plan *plan)
{
    return plan->rotate || plan->rotate_size;
}
