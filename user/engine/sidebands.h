/*
 * The side bands of all CPUs, kept open as CPUs come and go. A CPU that comes also gets its ring
 * here, and only then a timer. The drain thread's, once it runs.
 */
#pragma once

#include "engine/state.h"

struct sidebands_options {
    struct engine *engine;
    int poller; /* each side band is added to it, with its CPU's number as the data */
    void (*handle)(void *context, const struct sideband_event *event);
    void *context;
};

struct sidebands;

int sidebands_create(const struct sidebands_options *options, struct sidebands **result,
                     struct error *error);
void sidebands_destroy(struct sidebands *sidebands);

void sidebands_drain(struct sidebands *sidebands, unsigned cpu);
/* Drains each. Once they are hushed, their bells run down, until a later call ends that. */
void sidebands_poll(struct sidebands *sidebands, bool is_hushed);
/* Also looks for CPUs that have come or gone. Notices that a new one missed are a SIDEBAND_LOST. */
void sidebands_drain_all(struct sidebands *sidebands);
