/*
 * A recording's `--keep`: its flight recorder, the saves that are asked for and those that it makes
 * by itself. Each save is written on a thread of its own. It outlasts the recording, so that what
 * led up to the end can still be saved. The control thread's.
 */
#pragma once

#include "daemon/settings.h"
#include "output/flight_buffer.h"

/* A save keeps its part of the past alive, so a stalled one must end some time. */
#define SAVE_PATIENCE_NS (30 * NS_PER_SECOND)

struct flight_saver_options {
    const char *name; /* borrowed, as are the settings */
    const struct job_settings *settings;
    struct budget *budget;
    struct budget *kept; /* as in flight_buffer_options */
    int wakeup;
};

struct flight_saver;

/* Adds its output to the recording. `output` has that output's limits. */
int flight_saver_create(const struct flight_saver_options *options, struct recording *recording,
                        struct output_options output, struct flight_saver **result,
                        struct error *error);
/* The recording must be gone, and the saver not busy. */
void flight_saver_destroy(struct flight_saver *saver);

/* NULL for a NULL saver, and after flight_saver_recording_ended. */
struct output *flight_saver_output(const struct flight_saver *saver);
/* Call before the recording is destroyed. */
void flight_saver_recording_ended(struct flight_saver *saver);

/*
 * Returns when to call it again. Readers that stall after `closing_since`, if not 0, are cut off.
 */
uint64_t flight_saver_service(struct flight_saver *saver, uint64_t closing_since);
bool flight_saver_is_busy(const struct flight_saver *saver);
void flight_saver_abandon(struct flight_saver *saver);

/* Returns -EBUSY if there are too many saves for another. */
int flight_saver_check_room(const struct flight_saver *saver, struct error *error);
/* Takes over the socket. */
void flight_saver_save(struct flight_saver *saver, struct flight_times times, int socket);
/* `named` says whether the process was asked for by its PID. */
void flight_saver_trigger(struct flight_saver *saver, const struct trigger *trigger, bool named);

/* Adds the times that a save could have now. Fails with -ENOMEM. */
int flight_saver_map_clocks(const struct flight_saver *saver, struct clock_map *map);
size_t flight_saver_bytes(const struct flight_saver *saver);
json_t *flight_saver_status(struct flight_saver *saver);
