/*
 * Turns the options that were typed for a recording in the daemon into those of a request, and
 * checks them by the daemon's own rules, so that wrong usage is found before it is asked. Each
 * function changes `given` in place, and exits on wrong usage. The main thread's.
 */
#pragma once

#include "daemon/settings.h"

/* For `start`: adds the default output, save folder and owner. Returns the unwind mode. */
enum rs_unwind start_options_complete(json_t *given, const char *name);
/* For `set`. */
void start_options_complete_change(json_t *given);
