/*
 * Looks after one recording's files in a folder: closes those that a crash left, and deletes those
 * past their retention. It takes over the files of a host that has stopped writing there, and
 * leaves alone those of a host that has not. One thread at a time.
 */
#pragma once

#include "base/array.h"
#include "output/recovery.h"
#include "output/rotation.h"

#define UPKEEP_UNFINISHED ".part"

struct file_name {
    char text[144];
};

struct kept_file;

struct upkeep {
    struct rotation_options options;
    int folder; /* borrowed */
    char prefix[80];
    uint64_t number;               /* the highest that a file has had */
    struct file_name current;      /* the final name of the file being written, or "" */
    ARRAY(struct kept_file) files; /* oldest first */
    uint64_t started_at;           /* UTC */
    uint64_t scan_due;
    int recovery_fault; /* the last error of recovery that was logged */
    bool has_told_of_full_disk;
};

void upkeep_init(struct upkeep *upkeep, const struct rotation_options *options, int folder);
void upkeep_deinit(struct upkeep *upkeep);

struct upkeep_paths {
    ARRAY(char *) list;
};

/*
 * Lists what is named as a recording's rotated files, finished or not, and opens none. Fails with
 * -E2BIG if there are more than `limit`. Call upkeep_paths_deinit after a failure too.
 */
int upkeep_list_paths(const char *folder, const char *recording, size_t limit,
                      struct upkeep_paths *paths);
void upkeep_paths_deinit(struct upkeep_paths *paths);

/* Sets `current` to the next name of the series. */
void upkeep_name_next(struct upkeep *upkeep);
/* Call once the current file has its final name. */
void upkeep_note_finished(struct upkeep *upkeep);

/* Lists the folder if that is due, and applies the retention. */
void upkeep_run(struct upkeep *upkeep);
/* As upkeep_run, while the disk is full. If our files are what fills it, the oldest goes early. */
void upkeep_make_room(struct upkeep *upkeep);
