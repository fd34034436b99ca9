/*
 * The settings of a recording in the daemon: those of any recording, and rotation, retention and
 * the flight recorder. Text points into the request's options. One thread at a time.
 */
#pragma once

#include "control/protocol.h"
#include "output/rotation.h"
#include "recording/options.h"
#include "recording/recording.h"

/* An amount of 0 was not given. */
struct job_settings {
    struct recording_settings recording;
    struct user_file_owner owner;
    uint64_t rotate;
    uint64_t rotate_size;
    struct retention retention;
    uint64_t keep;
    const char *save_dir;
    struct triggers_options triggers;
    uint64_t cool_down;
};

/* Of struct job_settings. */
extern const struct option_table job_option_table;

/* From the options of `start`. Returns -EINVAL or -ENOMEM. Deinit is safe after a failure. */
int job_settings_init(struct job_settings *settings, json_t *options, struct error *error);
/*
 * From the options of `set`, laid over `current`. The result has a target only if the options name
 * one. It fails as job_settings_init does.
 */
int job_settings_init_changed(struct job_settings *settings, const struct job_settings *current,
                              json_t *options, struct error *error);
void job_settings_deinit(struct job_settings *settings);

static inline bool job_settings_rotate(const struct job_settings *settings)
{
    return settings->rotate || settings->rotate_size;
}

int job_check_name(const char *name, struct error *error);
