/* Whose a trace file is, and how one that a crash left unfinished is closed. No state. */
#pragma once

#include <stdbool.h>

/* What a file's start record must say, along with this host's name, for it to be ours. */
struct provenance {
    const char *recording;
    const char *file; /* "" for a file that the user named */
};

bool recovery_is_ours(int folder, const char *name, const struct provenance *provenance);

/*
 * Gives the file a footer, unless it has one, and then its final name, which may be the same.
 * Returns -ENOENT, and changes nothing, if it is not ours or is still being written.
 */
int recovery_finish(int folder, const char *name, const char *final_name,
                    const struct provenance *provenance);

/* Renames without replacing, and syncs the folder. */
int recovery_rename(int folder, const char *name, const char *final_name);
