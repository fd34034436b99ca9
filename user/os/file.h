/*
 * Whole reads and writes, through short counts and signals. Errors are negative errnos. No state.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

/* However the kernel copies a table of descriptors, it takes this many (NR_OPEN_DEFAULT). */
#define FILE_ALWAYS_INHERITED 64

/* Returns the bytes read, which are fewer than `size` only at the end of the file. */
ssize_t file_read_all(int fd, void *data, size_t size);
/* Returns -ENODATA if the file ends first. */
int file_read_at(int fd, void *data, size_t size, uint64_t offset);
int file_write_all(int fd, const void *data, size_t size);

/* The same, but returns -ETIMEDOUT if the reader of a pipe takes nothing for this long. */
int file_write_patiently(int fd, const void *data, size_t size, int patience_ms);

/* Replaces the contents of `out` with those of the file. */
int file_load(int folder, const char *path, struct buffer *out);
/* The number in a file such as a sysctl's, or `fallback`. */
long file_load_number(int folder, const char *path, long fallback);

/*
 * Opens a regular file whose path a target controls. With a `root`, no link leads out of it.
 * Devices and FIFOs are never opened, since that could block or have effects.
 */
int file_open_regular(int root, const char *path);

/*
 * Moves a target's file to a number that a holder (suspend/holder.c) does not inherit. Returns
 * the new number, or the old if there is no other. It may wait, as a close does.
 */
int file_hide_from_forks(int fd);

/* An unnamed file with these contents, ready to be read. */
int file_from_memory(const void *data, size_t size);

/* Takes the hard limit on open files as the soft one. */
void file_raise_limit(void);
/* Fails unless this many more can be opened. Halfway through, a library would hide the cause. */
int file_check_spare(unsigned count, struct error *error);
