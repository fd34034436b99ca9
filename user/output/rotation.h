/*
 * A storage that is a folder: each trace is a file, which gets its final name once it is
 * synced, and is locked until then. The thread that writes also does the folder's upkeep.
 */
#pragma once

#include "os/user_file.h"
#include "output/storage.h"

/* In each field, 0 is no limit. */
struct retention {
    uint64_t age;
    uint64_t size;
};

struct rotation_options {
    const char *folder;
    const char *recording;
    bool saves; /* the flight recorder's series, of which no unfinished file is kept */
    struct retention retention;
    struct user_file_owner owner;
};

/* Returns 0 if the folder, or the one that it would be made in, is there. Makes nothing. */
int rotation_check(const char *folder, struct error *error);

/* Makes the folder if need be. The options' text is borrowed. */
int rotation_create(const struct rotation_options *options, struct storage **result,
                    struct error *error);

/* Only recovers and deletes. A folder that is not there is not made. */
void rotation_tidy(const struct rotation_options *options);
