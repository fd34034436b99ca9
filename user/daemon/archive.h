/*
 * A destination that is a folder: each trace is a file, which gets its final name once it is
 * synced, and is locked until then. The thread that writes also does the folder's upkeep.
 */
#pragma once

#include "daemon/settings.h"
#include "record/destination.h"

struct archive_options {
    const char *folder;
    const char *recording;
    bool saves; /* the flight recorder's series, of which no unfinished file is kept */
    struct retention retention;
    struct output_owner owner;
};

/* Returns 0 if the folder, or the one that it would be made in, is there. Makes nothing. */
int archive_check(const char *folder, struct error *error);

/* Makes the folder if need be. The options' text is borrowed. */
int archive_create(const struct archive_options *options, struct destination **result,
                   struct error *error);

/* Only recovers and deletes. A folder that is not there is not made. */
void archive_tidy(const struct archive_options *options);
