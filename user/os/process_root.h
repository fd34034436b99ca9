/*
 * Files and sockets inside a process's root. The process chooses what is there, and we may be
 * root, so each call checks the owner, and no link leads out of the root. The handle must be open.
 *
 * No state. Every call can wait for a file system, and belongs on a worker. The caller owns the
 * descriptors that are returned.
 */
#pragma once

#include "os/process_handle.h"

/* Whether `fd` is a regular file of the process's user or of root. */
bool process_root_owns(const struct process_handle *process, int fd);

/* A regular file of its user or of root, written in its lifetime; -ESTALE if earlier. */
int process_root_open_file(const struct process_handle *process, const char *path);
/* A socket on which this very process listens. The result does not block. */
int process_root_connect(const struct process_handle *process, const char *path);
