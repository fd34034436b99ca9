/*
 * A recording's `--keep`: its flight recorder, the saves that are asked for and those that it makes
 * by itself. Each save is written on a thread of its own. It outlasts the recording, so that what
 * led up to the end can still be saved. The control thread's.
 */
#pragma once

#include "daemon/settings.h"

struct keeper_options {
    const char *name; /* borrowed, as is the plan */
    const struct plan *plan;
    struct budget *budget;
    struct budget *kept; /* as for a flight */
    int bell;
};

struct keeper;

/* Adds its outlet to the recording. `outlet` has the limits for that. */
int keeper_create(const struct keeper_options *options, struct recording *recording,
                  struct outlet_options outlet, struct keeper **result, struct error *error);
/* Only once the recording is gone, and it is not busy. */
void keeper_destroy(struct keeper *keeper);

/* NULL once keeper_recording_ended has been called, which is before the recording is destroyed. */
struct outlet *keeper_outlet(const struct keeper *keeper);
void keeper_recording_ended(struct keeper *keeper);

/*
 * Returns when to call it again. Readers that stall after `closing_since`, if not 0, are cut off.
 */
uint64_t keeper_service(struct keeper *keeper, uint64_t closing_since);
bool keeper_is_busy(const struct keeper *keeper);
void keeper_abandon(struct keeper *keeper);

/* Returns -EBUSY if there are too many saves for another. */
int keeper_check_room(const struct keeper *keeper, struct error *error);
/* Takes over the socket. */
void keeper_save(struct keeper *keeper, uint64_t last, int socket);
/* `named` says whether the process was asked for by its PID. */
void keeper_alarm(struct keeper *keeper, const struct alarm *alarm, bool named);

size_t keeper_bytes(const struct keeper *keeper);
json_t *keeper_status(struct keeper *keeper);
