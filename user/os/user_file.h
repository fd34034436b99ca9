/* Files that the user asked for. Under sudo they belong to the user who ran sudo. No state. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#include "base/error.h"

struct user_file_owner {
    uid_t uid;
    gid_t gid;
};

#define USER_FILE_OURS ((struct user_file_owner){(uid_t) - 1, (gid_t) - 1})

struct user_file_owner user_file_sudo_user(void);
/* Only for a file that we made. A failure is a warning. */
void user_file_give(int fd, const char *path, struct user_file_owner owner);

/* Whether it is "-" for standard output, or a device or a FIFO: written to, and never replaced. */
bool user_file_is_stream(const char *path);
/* Whether it is "-", or another name for the file or pipe of standard output. */
bool user_file_is_standard(const char *path);
/* Returns a descriptor. `flags` are added to those of open. */
int user_file_open_stream(const char *path, int flags, struct error *error);

/* An export, which takes its name only once it is whole. Zeroed is closed. */
struct user_file {
    FILE *stream;
    const char *name; /* for messages; borrowed */
    char *path;       /* NULL for a stream, which is written directly */
    char *temporary;
    bool has_temporary;
};

/*
 * Fails if a file has the name and is neither empty nor an earlier export. A new file gets the
 * usual mode, or the mode and owner of the earlier one.
 */
int user_file_open(struct user_file *file, const char *path, struct error *error);
/* Closes the stream and, if all of it was written, replaces any earlier export. */
int user_file_commit(struct user_file *file, struct error *error);
/* Leaves nothing of a file that was not committed. */
void user_file_deinit(struct user_file *file);
