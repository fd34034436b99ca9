/*
 * The daemon's socket, and the file beside it whose lock says that it is in use. That file also
 * keeps notes for the next daemon, should this one die. One thread at a time.
 */
#pragma once

#include "control/protocol.h"

struct listener {
    int fd; /* does not block */
    int lock;
    char *path;
    char *lock_path;
};

/* Replaces a stale socket, and nothing else. Deinit is safe after a failure, and twice. */
int listener_init(struct listener *listener, const char *path, struct error *error);
/* Removes the socket, and the other file unless it has notes. */
void listener_deinit(struct listener *listener);

/* Returns an array of the notes, which may be empty. */
json_t *listener_read_notes(const struct listener *listener);
int listener_write_notes(const struct listener *listener, const json_t *notes);
