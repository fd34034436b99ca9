/*
 * The rules that keep one result from replacing another, or a file that is not ours. Whoever writes
 * a file holds an exclusive flock on it. Whoever moves or replaces one first locks it, and then
 * checks that it still has that name. A new file never takes a name that is in use. No state.
 */
#pragma once

#include "base/error.h"
#include "os/user_file_kind.h"

/* How often to start again when another process changes the name in between. */
#define OUTPUT_ATTEMPTS 100

/*
 * `how` is LOCK_EX or LOCK_SH. Returns -EBUSY if another has the file, and -ESTALE if `path` no
 * longer leads to it.
 */
int user_file_name_lock(int fd, const char *path, int how);
/*
 * Opens and locks the file that has the name now, and finds its kind. Fails as user_file_name_lock
 * does; or with -ENOENT if there is none, and -ELOOP if it is a link.
 */
int user_file_name_seize(const char *path, int how, enum user_file_kind *kind);
/* Both names are relative to `folder`. Returns -EEXIST rather than replace `to`. */
int user_file_name_move(int folder, const char *from, const char *to);
/* An unused, hidden name in the same folder; or NULL, with errno. The caller frees it. */
char *user_file_name_beside(const char *path);
/* Fills in why `path` cannot be written, and returns the code. */
int user_file_name_refuse(const char *path, int code, struct error *error);
